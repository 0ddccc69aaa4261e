// Look-ups over a whole Program.

#ifndef ATTNQUANT_SYNTAX_INDEX_H
#define ATTNQUANT_SYNTAX_INDEX_H

#include "Ops/TorchOps.h"
#include "Syntax/Program.h"

#include "llvm/ADT/DenseSet.h"

namespace attnquant {

class Index {
public:
  /// Functions with operations of the Wanted kinds get graphs.
  Index(const Program &Code, OpSet Wanted);

  const Program &Code;

  /// In the order of the source.
  llvm::ArrayRef<const Function *> functions() const { return Functions; }
  llvm::ArrayRef<const Function *> methods(const Class &C) const;
  const Class *classOf(const Function &F) const;
  std::vector<const Class *> bases(const Class &C) const;
  /// Its bases, then the class.
  std::vector<const Class *> withBases(const Class &C) const;
  /// The class, then those that derive from it.
  std::vector<const Class *> withDescendants(const Class &C) const;
  bool isPlainData(const Class &C) const;
  /// The class's own tokens and its methods', without nested classes.
  void forEachToken(
      const Class &C,
      llvm::function_ref<void(const SourceFile &, const Token &)> Visit) const;

  /// It has a wanted operation, itself or in a helper.
  bool holdsWanted(const Function &F) const { return Holders.contains(&F); }
  /// It holds one or calls a method that does, so it needs a graph.
  bool isWorthRunning(const Function &F) const;

private:
  void findHolders(OpSet Wanted);

  std::vector<const Function *> Functions;
  std::map<const Class *, std::vector<const Function *>> Methods;
  llvm::DenseSet<const Function *> Holders, HolderCallers;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_INDEX_H
