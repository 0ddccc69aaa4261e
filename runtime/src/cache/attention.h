// Attention over a cache where no back end reads its codes directly.
#pragma once

#include "backend/attention.h"

#include <c10/util/FunctionRef.h>

namespace attnquant::detail {

/// How many of these tokens to have in floats at once: a small share, in few
/// enough tiles.
constexpr int64_t tile_for(int64_t tokens) {
  return std::max<int64_t>(256, tokens / 32 + 1);
}

/// Gives the tokens from its first argument up to its second.
using TileSource = c10::function_ref<at::Tensor(int64_t, int64_t)>;

/// LibTorch's own, which also gives gradients.
at::Tensor attend_floats(
    const AttentionWork& work,
    const at::Tensor& keys,
    const at::Tensor& values);

/// Decodes a tile of tokens at a time, with an online softmax, so that the
/// floats take a small share of the memory that the cache saves.
at::Tensor attend_in_tiles(
    const AttentionWork& work, TileSource keys, TileSource values);

} // namespace attnquant::detail
