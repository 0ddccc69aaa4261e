// Connects what one call of a module leaves behind with what the next finds.

#ifndef ATTNQUANT_MATCH_STORAGE_H
#define ATTNQUANT_MATCH_STORAGE_H

#include "Match/Tokens.h"

#include "llvm/ADT/StringMap.h"

namespace attnquant {

/// Whether V is a member or a global, as a call finds it.
bool isMember(const Value &V);

/// Whether the two may name one member of a class.
bool isSameField(const Node &A, const Node &B);

class Storage {
public:
  explicit Storage(const Graph &G);

  /// The activations that calls leave in the member or buffer that V is.
  ValueList keptIn(const Value &V) const;
  /// What a call returns, or stores through its parameters.
  ValueList handedBack(const Frame &Call) const;
  /// What a struct that the call has made holds in the end.
  ValueList membersOf(const Value &Object) const;
  bool isAssigned(const Value &Parameter) const;
  /// The members that a call leaves V in.
  llvm::SmallVector<const Node *, 2> fieldsWith(const Value &V) const;

private:
  using KeptList = llvm::SmallVector<const Kept *, 2>;

  void noteStructs(const Kept &Holder, const Value &V);
  bool mayBeSame(const Value &Member, const Kept &Left) const;

  /// Where calls leave the structs that they make, and their members as first
  /// given.
  llvm::DenseMap<const Value *, const Kept *> Holders;
  std::deque<Kept> Initial;

  llvm::StringMap<KeptList> ByField;
  llvm::DenseMap<const Value *, KeptList> ByHolder, ByContents;
  llvm::DenseMap<const Frame *, KeptList> ByCall;
};

} // namespace attnquant

#endif // ATTNQUANT_MATCH_STORAGE_H
