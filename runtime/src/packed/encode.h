// From floats to lines of codes.
#pragma once

#include "packed/line.h"

namespace attnquant::detail::packed {

/// When tokens count as having passed their quantizer.
enum class Age {
  kNew,
  /// Before all that have really passed it.
  kEarlier,
  /// They lie past the latest write, and are most likely garbage.
  kLeftOver,
};

/// A span for each head of `x`, which is [..., token, channel]. `is_real`
/// broadcasts against it, or is undefined.
Spans encode_heads(
    const std::shared_ptr<const Coding>& coding,
    const at::Tensor& x,
    const at::Tensor& is_real);

/// `rows` are [token, channel], and will stand at `position`.
Span encode_rows(
    const LineFormat& format,
    const at::Tensor& rows,
    Age age,
    int64_t position);

} // namespace attnquant::detail::packed
