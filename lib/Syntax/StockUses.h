// Follows LibTorch's attention modules into the wrappers that hide their type.
// It ignores the order of statements, and takes all objects of a class for one.

#ifndef ATTNQUANT_SYNTAX_STOCKUSES_H
#define ATTNQUANT_SYNTAX_STOCKUSES_H

#include "Syntax/Program.h"

#include "llvm/ADT/DenseSet.h"

namespace attnquant {

struct StockUses {
  /// The calls of stock attention, and those of wrappers that may hold some.
  llvm::DenseSet<const Node *> Calls;
  /// Where a module is made that could not be followed to any of those.
  std::vector<std::pair<const Function *, const Node *>> Uncalled;
};

StockUses findStockUses(const Program &Code);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_STOCKUSES_H
