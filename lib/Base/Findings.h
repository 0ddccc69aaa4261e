// The kinds of finding that several files raise. Any other kind is declared in
// the file that raises it. Each id has an entry in docs/findings.md.

#ifndef ATTNQUANT_BASE_FINDINGS_H
#define ATTNQUANT_BASE_FINDINGS_H

#include <string_view>

namespace attnquant {

enum class Severity {
  /// Worth knowing; attention may be involved, or the user asked for it.
  Remark,
  /// Something stays unquantized, so --strict fails.
  Warning,
  /// The run changes nothing, and exits with 2.
  Error,
};

constexpr std::string_view nameOf(Severity Level) {
  return Level == Severity::Remark    ? "remark"
         : Level == Severity::Warning ? "warning"
                                      : "error";
}

struct FindingKind {
  std::string_view Id;
  Severity Level;
  std::string_view Remedy;

  auto operator<=>(const FindingKind &) const = default;
};

namespace finding {
inline constexpr FindingKind MissingDefinition{
    "missing-definition", Severity::Warning,
    "add the file that defines it to the run, or use -p with a compilation "
    "database that lists it"};
inline constexpr FindingKind NotEditable{
    "not-editable", Severity::Warning,
    "let attnquant edit that file, or leave the class out with "
    "--exclude-class"};
inline constexpr FindingKind CannotAttach{
    "cannot-attach", Severity::Warning,
    "declare the quantizers by hand, attach them in reset() if the class is "
    "Cloneable, and run attnquant again"};
inline constexpr FindingKind CannotWrap{
    "cannot-wrap", Severity::Warning,
    "give q, k and v each a Tensor variable of its own in the module, and pass "
    "those by value or const reference"};
inline constexpr FindingKind HelperChangesOperand{
    "helper-changes-operand", Severity::Warning,
    "give the module its TensorQuantizer members, pass them to the helper, and "
    "wrap the operands of the products by hand"};
inline constexpr FindingKind UnknownLayout{
    "unknown-layout", Severity::Warning,
    "write the axes as negative constants and the equation as a literal, or "
    "wrap the operands by hand"};
inline constexpr FindingKind TooComplex{
    "too-complex", Severity::Warning,
    "move the attention to a simpler function, or wrap its operands by hand"};
inline constexpr FindingKind Suppressed{
    "suppressed", Severity::Remark,
    "remove the comment or the option to rewrite it"};
inline constexpr FindingKind UnknownStep{
    "unknown-step", Severity::Warning,
    "if this is attention, wrap q, k and v by hand"};
} // namespace finding

} // namespace attnquant

#endif // ATTNQUANT_BASE_FINDINGS_H
