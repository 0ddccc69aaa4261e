// What an annotator asks for: a call around an expression, and its member.

#ifndef ATTNQUANT_PLACE_WRAP_H
#define ATTNQUANT_PLACE_WRAP_H

#include "Place/Layout.h"

namespace attnquant {

/// The arguments that tell a k or v quantizer where it stands.
constexpr llvm::StringLiteral CacheArgument = "attnquant::Placement::kCache";
constexpr llvm::StringLiteral PackedArgument = "attnquant::Placement::kPacked";

/// `attnquant::Type Name{*this, "Label", Argument};`, or in a function
/// `ATTNQUANT_STATIC(Type, Name, "Function", Argument);`
struct Member {
  std::string Name;
  std::string Type = "TensorQuantizer";
  /// Empty for the name itself. A class's wraps with one label share a member.
  std::string Label = {};
  std::string Argument = {};
  std::string Function = {};

  const std::string &label() const { return Label.empty() ? Name : Label; }
};

struct Wrap {
  const Frame *In = nullptr;
  /// The call that the expression is an operand of, or else the expression.
  const Node *Call = nullptr;
  const Node *Written = nullptr;
  /// Empty for an implied `this`, which the wrap spells out.
  Range Bytes = {};
  Layout Axes = {".td"};
  const Guard *When = nullptr;
  /// What the expression computes, for an operand of a product.
  const Value *Passed = nullptr;
  /// Its key in the report.
  std::string Role = {};
  /// The name may get a prefix.
  Member Needs = {};
  /// As in ".input"; empty to call the member itself.
  std::string Method = {};
  /// The quantizer is static, though the function is a method.
  bool IsStatic = false;
  /// `*this` follows the expression.
  bool PassesThis = false;
  /// It wraps what a call returns, so it goes inside a wrap of the same text
  /// as an operand.
  bool IsResult = false;
  /// If set, Bytes is a variable, and `x = quantizer(x);` goes before this
  /// offset.
  std::optional<unsigned> StatementAt = {};
  /// The source has this call already; Name is then its quantizer.
  bool IsPresent = false;
  /// Capture lists that need `this`, as the offsets of their brackets.
  std::vector<unsigned> Captures = {};

  // Set once the site is accepted.
  std::string Name = {};
  const Class *Owner = nullptr;

  using Position = std::tuple<std::string, Range, bool>;
  Position position() const {
    return {In->Code->File->path(), Bytes, IsResult};
  }
};

using Wraps = std::vector<Wrap>;

/// What --pack changes for a site, besides its wraps.
struct Packing {
  /// The expressions to put in attnquant::packable.
  std::vector<std::pair<const SourceFile *, Range>> Buffers;
  /// The members that an earlier run placed at the cache, as a class sees them.
  std::vector<std::pair<const Class *, std::string>> Upgrades;

  bool empty() const { return Buffers.empty() && Upgrades.empty(); }
};

} // namespace attnquant

#endif // ATTNQUANT_PLACE_WRAP_H
