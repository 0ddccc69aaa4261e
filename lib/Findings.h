// Every kind of finding. Each id has an entry in docs/findings.md.

#ifndef ATTNQUANT_FINDINGS_H
#define ATTNQUANT_FINDINGS_H

#include <string_view>

namespace attnquant {

enum class FindingKind {
  StockModule,
  FusedKernel,
  InactiveCode,
  MacroBody,
  NoOwner,
  HelperChangesOperand,
  UnknownStep,
  NearMiss,
  MissingDefinition,
  NotEditable,
  CannotAttach,
  CannotWrap,
  SharedScore,
  UnknownLayout,
  AssumedLayout,
  ProductCount,
  TooComplex,
  Suppressed,
  RevertBlocked,
  KvCache,
  KvAtProduct,
  KvAtChanged,
  HiddenValue,
  LayerInSequential,
  LayerNotMember,
};

enum class Severity {
  /// Worth knowing; attention may be involved, or the user asked for it.
  Remark,
  /// Something stays unquantized, so --strict fails.
  Warning,
  /// The run changes nothing, and exits with 2.
  Error,
};

std::string_view nameOf(Severity Level);

struct FindingInfo {
  std::string_view Id;
  Severity Level;
  std::string_view Remedy;
};

const FindingInfo &describe(FindingKind Kind);

} // namespace attnquant

#endif // ATTNQUANT_FINDINGS_H
