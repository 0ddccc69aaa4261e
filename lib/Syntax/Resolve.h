// What types and callees are, by declaration, in templates too.

#ifndef ATTNQUANT_SYNTAX_RESOLVE_H
#define ATTNQUANT_SYNTAX_RESOLVE_H

#include "Syntax/Program.h"

#include "clang/AST/DeclCXX.h"
#include "clang/AST/ExprCXX.h"

namespace attnquant {

/// The outermost namespace around a declaration, or nothing.
llvm::StringRef rootNamespace(const clang::Decl &D);
bool isInLibTorch(const clang::Decl &D);
bool isNamed(const clang::CXXRecordDecl *D, llvm::StringRef Root,
             llvm::StringRef Name);
bool isQuantizer(const clang::CXXRecordDecl *D);
/// A smart pointer or a module holder.
bool isPointerLike(const clang::CXXRecordDecl *D);
/// "nn::Linear" for torch::nn::LinearImpl; empty unless it is a LibTorch layer.
std::string layerName(const clang::CXXRecordDecl *D);

Node::Types classify(clang::QualType Type);
Node::Layers classifyModule(clang::QualType Type);

/// The definition as the user wrote it: for an instantiation, the template.
const clang::CXXRecordDecl *writtenDefinition(const clang::CXXRecordDecl *D);
const clang::CXXRecordDecl *recordOf(clang::QualType Type);
/// Looks through pointers, smart pointers and module holders.
const clang::CXXRecordDecl *objectClass(clang::QualType Type);
/// Direct and indirect, with null for a base that is a template parameter.
std::vector<const clang::CXXRecordDecl *>
allBases(const clang::CXXRecordDecl &D);
bool derivesFrom(const clang::CXXRecordDecl &D, llvm::StringRef QualifiedName);

/// A call, whichever way it is spelled.
struct CallShape {
  /// Null for a function object or a call that a template leaves open.
  const clang::FunctionDecl *Callee = nullptr;
  std::string Name;
  /// Null for a free function, or where `this` is implied.
  const clang::Expr *Receiver = nullptr;
  const clang::CXXRecordDecl *ReceiverClass = nullptr;
  /// Null for one that LibTorch supplies.
  llvm::SmallVector<const clang::Expr *> Arguments;
  /// In `up_quantizers(up)(x)`, the receiver is `up` and this is the rest.
  const clang::Expr *Quantizers = nullptr;
  /// The callee was found behind a dispatcher or a template's parameter.
  bool IsIndirect = false;
};

/// `holder` for the receiver of `holder->forward(x)`.
const clang::Expr &withoutArrow(const clang::Expr &Receiver);

/// Looks the callee up in Shape.ReceiverClass. Returns whether it is there.
bool resolveMethod(CallShape &Shape, clang::ASTContext &Context);

CallShape resolveCall(const clang::CallExpr &Call, clang::ASTContext &Context);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_RESOLVE_H
