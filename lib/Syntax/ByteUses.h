// Code that would still compile if a class gained members, and then do
// something else: it treats the object as bytes, or counts on its members.

#ifndef ATTNQUANT_SYNTAX_BYTEUSES_H
#define ATTNQUANT_SYNTAX_BYTEUSES_H

#include "Syntax/Locator.h"

#include "clang/AST/Expr.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"

namespace attnquant {

/// It holds only numbers and pointers, or may once it is instantiated.
bool isPlain(const clang::CXXRecordDecl &D);

class ByteUses {
public:
  ByteUses(Locator &Where, Program &Result) : Where(Where), Result(Result) {}

  /// A statement comes before its parts.
  void visit(const clang::Stmt &S);
  void visit(const clang::CXXRecordDecl &D);
  void finish();

private:
  void visitCast(const clang::CastExpr &E);
  void visitCall(const clang::CallExpr &E);
  void visitList(const clang::InitListExpr &List, clang::SourceLocation End);
  void visitTrait(llvm::StringRef Name, const Place &Spelled);
  /// Notes a plain type, with all the classes that it is made of.
  void note(clang::QualType Type, const Place &At, llvm::StringRef What);
  void note(llvm::ArrayRef<clang::TemplateArgument> Arguments, const Place &At,
            llvm::StringRef What);

  Locator &Where;
  Program &Result;
  llvm::DenseSet<const clang::CXXRecordDecl *> Seen;
  /// The two halves of `sizeof(array) / sizeof(array[0])`.
  llvm::DenseSet<const clang::Stmt *> Counts;
  /// A pointer that only makes a round trip through `void *` shows no bytes.
  llvm::DenseSet<const clang::Type *> ToVoid;
  llvm::MapVector<const clang::Type *, clang::SourceLocation> FromVoid;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_BYTEUSES_H
