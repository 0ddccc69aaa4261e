// What an annotator asks for: a call around an expression, and its member.

#ifndef ATTNQUANT_PLACE_WRAP_H
#define ATTNQUANT_PLACE_WRAP_H

#include "Place/Layout.h"

namespace attnquant {

/// `attnquant::Type Name{*this, "Label", Argument};`
struct Member {
  std::string Name;
  std::string Type = "TensorQuantizer";
  /// Empty for the name itself. A class's wraps with one label share a member.
  std::string Label = {};
  std::string Argument = {};

  const std::string &label() const { return Label.empty() ? Name : Label; }
};

struct Wrap {
  const Frame *In = nullptr;
  /// The call that the expression is an operand of, or else the expression.
  const Node *Call = nullptr;
  const Node *Written = nullptr;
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

} // namespace attnquant

#endif // ATTNQUANT_PLACE_WRAP_H
