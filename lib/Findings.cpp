#include "Findings.h"

#include "llvm/Support/ErrorHandling.h"

namespace attnquant {

std::string_view nameOf(Severity Level) {
  return Level == Severity::Remark    ? "remark"
         : Level == Severity::Warning ? "warning"
                                      : "error";
}

const FindingInfo &describe(FindingKind Kind) {
  using enum FindingKind;
  using enum Severity;
  static const std::pair<FindingKind, FindingInfo> Table[] = {
      {StockModule,
       {"stock-module", Warning,
        "write the layer's attention with scaled_dot_product_attention in a "
        "module of your own"}},
      {FusedKernel,
       {"fused-kernel", Warning,
        "pass the kernel's q, k and v through the quantizers by hand, or turn "
        "the kernel off while you measure"}},
      {InactiveCode,
       {"inactive-code", Warning,
        "run attnquant again with the flags that select this code"}},
      {MacroBody,
       {"macro-body", Warning,
        "turn the macro into a function, or wrap q, k and v by hand"}},
      {NoOwner,
       {"no-owner", Warning,
        "call it from a method of a module in this run, or pass it three "
        "TensorQuantizers and wrap q, k and v by hand"}},
      {HelperChangesOperand,
       {"helper-changes-operand", Warning,
        "give the module its TensorQuantizer members, pass them to the helper, "
        "and wrap the operands of the products by hand"}},
      {UnknownStep,
       {"unknown-step", Warning,
        "if this is attention, wrap q, k and v by hand"}},
      {NearMiss,
       {"near-miss", Remark,
        "if this is attention, name its class with --assume-attention or wrap "
        "the operands by hand; `// attnquant: off` hides this remark"}},
      {MissingDefinition,
       {"missing-definition", Warning,
        "add the file that defines it to the run, or use -p with a compilation "
        "database that lists it"}},
      {NotEditable,
       {"not-editable", Warning,
        "let attnquant edit that file, or leave the class out with "
        "--exclude-class"}},
      {CannotAttach,
       {"cannot-attach", Warning,
        "declare the quantizers by hand, attach them in reset() if the class "
        "is "
        "Cloneable, and run attnquant again"}},
      {CannotWrap,
       {"cannot-wrap", Warning,
        "give q, k and v each a Tensor variable of its own in the module, and "
        "pass those by value or const reference"}},
      {SharedScore,
       {"shared-score", Remark,
        "give the q and k quantizers the same format, or compute the scores "
        "twice"}},
      {UnknownLayout,
       {"unknown-layout", Warning,
        "write the axes as negative constants and the equation as a literal, "
        "or "
        "wrap the operands by hand"}},
      {AssumedLayout,
       {"assumed-layout", Remark,
        "check the layout argument, and correct it if the rank is another"}},
      {ProductCount,
       {"product-count", Warning,
        "move the other products to another class, or wrap the operands by "
        "hand"}},
      {TooComplex,
       {"too-complex", Warning,
        "move the attention to a simpler function, or wrap its operands by "
        "hand"}},
      {Suppressed,
       {"suppressed", Remark,
        "remove the comment or the option to rewrite it"}},
      {KvCache,
       {"kv-cache", Remark,
        "to round each token once, revert and run with --kv-at=cache"}},
      {KvAtProduct,
       {"kv-at-product", Remark,
        "to quantize at the cache, revert and wrap the new tokens by hand"}},
      {KvAtChanged,
       {"kv-at-changed", Error,
        "run with --revert first, or keep the earlier --kv-at"}},
      {HiddenValue,
       {"hidden-value", Warning,
        "write the attention as two products in a method of the module"}},
      {LayerInSequential,
       {"layer-in-sequential", Warning,
        "make the layer a member, and call it from the module"}},
      {LayerNotMember,
       {"layer-not-member", Warning,
        "call the layer as a member of a module, or give each layer a "
        "LayerQuantizers by hand"}},
      {RevertBlocked,
       {"revert-blocked", Warning,
        "remove your own uses of the quantizers, and name every source of the "
        "class or use -p"}},
  };
  for (const auto &[Listed, Info] : Table)
    if (Listed == Kind)
      return Info;
  llvm_unreachable("every kind is listed");
}

} // namespace attnquant
