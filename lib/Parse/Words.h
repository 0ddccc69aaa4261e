// What can be told about a file from its words, without parsing it.

#ifndef ATTNQUANT_PARSE_WORDS_H
#define ATTNQUANT_PARSE_WORDS_H

#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

namespace attnquant::driver {

/// Those of Words that Text has as identifiers. Text ends in a null byte.
llvm::StringSet<> spelledWords(llvm::StringRef Text,
                               const llvm::StringSet<> &Words);

/// Whether Text may list a module's children, or apply a function to each.
bool walksChildren(llvm::StringRef Text);
/// Whether Text has a reference or pointer to a Module of any class.
bool takesAnyModule(llvm::StringRef Text);

struct DefinedNames {
  /// Functions defined outside any class, unqualified.
  llvm::StringSet<> Functions;
  /// Classes that are defined, and the qualifiers of functions that are.
  llvm::StringSet<> Classes;
};

/// The definitions that other files can use; it errs towards too many. Text
/// ends in a null byte.
DefinedNames definedNames(llvm::StringRef Text, bool IsHeader);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_WORDS_H
