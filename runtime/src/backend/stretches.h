// Products on the CPU over heads that each lie in pages of their own, as those
// of a packed tensor do.
#pragma once

#include "backend/attention.h"

#include <span>

namespace attnquant::detail {

/// Adjacent tokens of one head, all in one format.
struct Stretch {
  struct Run : PageRun {
    /// Among the batch and the heads of the page.
    int64_t plane;
  };
  struct Exact {
    int64_t token;
    const char* values;
  };

  at::ScalarType dtype;
  int64_t channels;
  /// The tensors of a page of no tokens.
  const Codes* shape;
  /// Null if the pages hold floats. Its tables are this head's alone.
  const RowWork* codec;
  /// Multiplies the values.
  double factor;
  /// Within the head.
  int64_t first_token;
  int64_t tokens = 0;
  c10::SmallVector<Run, 20> runs = {};
  /// In order, and counted from `first_token`.
  c10::SmallVector<Exact, 16> exact = {};
};

/// Zeros lie where it has no stretch.
using Stretches = c10::SmallVector<Stretch, 1>;

/// Whether the kernel reads rows of this kind.
bool kernel_reads(at::ScalarType dtype, int64_t channels);

// Below, `order` lists the matrices of the first operand so that equally many
// in a row belong to each head.

/// Each head is one whole stretch, and the factors are left to the caller.
at::Tensor attend_stretches(
    const AttentionWork& work,
    std::span<const Stretches> keys,
    std::span<const Stretches> values,
    at::IntArrayRef order);

/// Multiplies [..., row, any] by heads of [channel, token] if `sums_channels`,
/// and else of [token, channel]. Both tensors are contiguous float32, and `out`
/// holds zeros.
void multiply_stretches(
    const at::Tensor& left,
    std::span<const Stretches> heads,
    at::IntArrayRef order,
    bool sums_channels,
    const at::Tensor& out);

} // namespace attnquant::detail
