// A configuration with its statistics, ready to work on [..., token, channel]:
// balance, rotate, subtract the bias and round, and then undo. Fake
// quantization goes the whole way, while storage stops halfway. Exact tokens
// and gradients are left to the callers.
#pragma once

#include "backend/backend.h"
#include "quant/statistics.h"

#include <memory>
#include <mutex>

namespace attnquant::detail {

/// How codes lie in memory, and what they stand for.
struct CodeLayout {
  Packing packing;
  int64_t head_axes = 1;
  /// Replaces NVFP4's static one, where it is defined.
  at::Tensor tensor_scale = {};
};

/// Immutable, so states, caches and threads may share one.
class Codec {
 public:
  /// Fills in what `cfg` fixes, and derives the scales.
  Codec(Config cfg, Statistics statistics);

  const Config& cfg() const {
    return cfg_;
  }
  const Scheme& scheme() const {
    return scheme_;
  }
  const Grid& grid() const {
    return scheme_.grid;
  }
  const Statistics& statistics() const {
    return statistics_;
  }
  /// Undefined where they come from each input.
  const Scales& scales() const {
    return scales_;
  }
  /// NVFP4's, if it is static.
  const at::Tensor& tensor_scale() const {
    return tensor_scale_;
  }
  /// What rounds the tokens of `keep_bits`. Null if they stay floats.
  const Codec* for_exact_tokens() const {
    return for_exact_tokens_.get();
  }
  /// The largest magnitude in range, also for torch.ao's schemes.
  at::Tensor amax() const;

  /// The same with its tables on `device`. They are copied only once.
  const Codec& on(c10::Device device) const;
  /// Whether each reads the other's codes.
  bool matches(const Codec& other) const;

  /// The dtype of the values between the steps.
  static at::ScalarType working_type(const Config& cfg, at::ScalarType input);

  /// May leave the result in `offered`, and then returns that. Sets `unclipped`
  /// unless it is null; undefined means that nothing is clipped.
  at::Tensor round(
      const at::Tensor& x,
      int64_t head_axes,
      const at::Tensor& offered = {},
      at::Tensor* unclipped = nullptr) const;

  /// What `round` would put on the grid, and with which scales.
  struct Prepared {
    at::Tensor value;
    Scales scales;
  };
  Prepared prepare(const at::Tensor& x, int64_t head_axes) const;

  /// Fails, saying why, if no codes could stand for what `round` gives.
  void require_codes() const;

  /// Writes `codes` from `first_token` on; static scales are not written.
  /// Returns a flag for each value that is no number, or nothing if the host
  /// knows that all are. Sets a dynamic `layout.tensor_scale`.
  at::Tensor encode(
      const at::Tensor& x,
      CodeLayout& layout,
      const Codes& codes,
      int64_t first_token = 0) const;

  /// Fills `out` from `first_token` on. Scales in `codes` replace static ones.
  void decode(
      const Codes& codes,
      const CodeLayout& layout,
      const at::Tensor& out,
      int64_t first_token = 0) const;

  /// For a back end that reads codes itself. Empty if a statistic spans rows.
  std::optional<RowWork> as_rows(
      at::IntArrayRef sizes,
      at::ScalarType type,
      const CodeLayout& layout) const;

 private:
  class Pass;

  const Config cfg_;
  const Scheme scheme_;
  Statistics statistics_;
  Scales scales_;
  at::Tensor tensor_scale_;
  std::unique_ptr<const Codec> for_exact_tokens_;
  /// Empty if there are no tables.
  std::optional<c10::Device> device_;
  mutable std::mutex copies_mutex_;
  mutable std::vector<std::unique_ptr<const Codec>> copies_;
};

/// Outside autograd.
at::Tensor hadamard(const at::Tensor& x, const Rotation& rotation);

/// An unsigned format without a zero point has no value below zero.
void check_sign(const at::Tensor& x, const Config& cfg);

} // namespace attnquant::detail
