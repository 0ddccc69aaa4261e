// Generated tokens against those of the float model.
#pragma once

#include <attnquant/compare.h>

#include "base/libtorch.h"

#include <optional>

namespace attnquant::detail {

bool holds_tokens(const at::Tensor& output);

/// A copy as [sequence, token], which a later run cannot overwrite.
at::Tensor keep_tokens(const at::Tensor& output);

/// Both come from `keep_tokens`, and `padding` is that of CompareOptions. Adds
/// to `first_differences`, and brings `same_sequences` up to date.
void add_sequences(
    const at::Tensor& reference,
    const at::Tensor& output,
    std::optional<int64_t> padding,
    OutputError& error);

} // namespace attnquant::detail
