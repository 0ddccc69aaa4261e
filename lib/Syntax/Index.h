// Look-ups over a whole Program.

#ifndef ATTNQUANT_SYNTAX_INDEX_H
#define ATTNQUANT_SYNTAX_INDEX_H

#include "Ops/TorchOps.h"
#include "Syntax/StockUses.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"

namespace attnquant {

class Index {
public:
  /// Functions with operations of the Wanted kinds get graphs.
  Index(const Program &Code, OpSet Wanted);

  const Program &Code;
  /// Empty unless stock attention is wanted.
  const StockUses Stock;

  /// In the order of the source.
  llvm::ArrayRef<const Function *> functions() const { return Functions; }
  llvm::ArrayRef<const Function *> methods(const Class &C) const;
  const Class *classOf(const Function &F) const;
  /// A function that is worth running can hold static quantizers. It then
  /// counts as a class with one method, whose family is its overloads. Else
  /// null.
  const Class *bodyOf(const Function &F) const { return BodyOf.lookup(&F); }
  /// Its class, or else its body.
  const Class *ownerOf(const Function &F) const {
    return F.Class ? classOf(F) : bodyOf(F);
  }
  /// Null if no unit defines it.
  const Class *find(const ClassId &Id) const;
  llvm::ArrayRef<const Class *> bases(const Class &C) const {
    return withBases(C).drop_back();
  }
  /// Its bases, then the class.
  llvm::ArrayRef<const Class *> withBases(const Class &C) const {
    return Families.at(&C).WithBases;
  }
  /// The class, then those that derive from it.
  llvm::ArrayRef<const Class *> withDescendants(const Class &C) const {
    return Families.at(&C).WithDescendants;
  }
  /// The class, its bases and descendants, and any class that registers its
  /// children with the same Module in some object.
  llvm::ArrayRef<const Class *> family(const Class &C) const {
    return Families.at(&C).Whole.getArrayRef();
  }
  /// The class's own tokens and its methods', without nested classes.
  void forEachToken(
      const Class &C,
      llvm::function_ref<void(const SourceFile &, const Token &)> Visit) const;

  /// It has a wanted operation, itself or in a helper.
  bool holdsWanted(const Function &F) const { return Holders.contains(&F); }
  /// It holds one or calls a method that does, so it needs a graph.
  bool isWorthRunning(const Function &F) const;

private:
  struct Family {
    std::vector<const Class *> WithBases, WithDescendants;
    llvm::SetVector<const Class *> Whole;
  };

  void findFamilies();
  void findHolders(OpSet Wanted);
  void findBodies();

  std::map<const Class *, Family> Families;
  std::vector<const Function *> Functions;
  std::map<const Class *, std::vector<const Function *>> Methods;
  llvm::DenseSet<const Function *> Holders, HolderCallers;
  std::map<ClassId, Class> Bodies;
  llvm::DenseMap<const Function *, const Class *> BodyOf;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_INDEX_H
