// What the user hears of packed tensors: counts and warnings.
#pragma once

#include "packed/line.h"

namespace attnquant::detail::packed {

/// The one operation that decodes on purpose.
inline constexpr std::string_view kUnpack = "unpack";

/// The quantizers whose codes one call reads.
class Readers {
 public:
  void add(const Span& span);

  void count_fused() const;
  /// Does nothing if `operation` is empty. Warns of one that recurs.
  void count_decoded(std::string_view operation) const;

 private:
  c10::SmallVector<const Coding*, 2> codings_;
};

/// All layers would say the same, so only the first speaks of each topic, and
/// none again while that one lives.
void warn_once(
    Quantizer& quantizer, const std::string& topic, const std::string& message);

} // namespace attnquant::detail::packed
