// The error of a model's output against the float output.
#pragma once

#include <attnquant/compare.h>

#include "base/libtorch.h"

#include <optional>

namespace attnquant::detail {

/// Infinite without noise.
double decibels(double signal, double noise);

/// A detached copy of what `run` returned, which a later run cannot overwrite.
/// Fails unless it is a float tensor with values, and without NaN or +inf.
at::Tensor keep_reference(const at::Tensor& output);

/// Whether a second float output is the first, but for the order of sums.
bool repeats(const at::Tensor& reference, const at::Tensor& again);

inline constexpr std::string_view kRunMustRepeat =
    "It must do the same work each time: take the same batch, and start from "
    "an empty cache";

/// Sums up over any number of outputs, a chunk at a time.
class OutputErrorSum {
 public:
  /// `logits` is that of CompareOptions. The first output settles a guess.
  explicit OutputErrorSum(std::optional<bool> logits = {}) : logits_(logits) {}

  /// `reference` comes from `keep_reference`. `is_real`, if defined, has a flag
  /// for each row of the last axis. NaN or inf in `output` makes the error
  /// infinite, but -inf in both is a masked entry.
  void add(
      const at::Tensor& reference,
      const at::Tensor& output,
      const at::Tensor& is_real = {});

  /// Fails if no value counted.
  OutputError result() const;

 private:
  /// Both are [row, entry] in float64.
  void add_differences(const at::Tensor& reference, const at::Tensor& output);
  void add_logits(const at::Tensor& reference, const at::Tensor& output);

  std::optional<bool> logits_;
  double signal_ = 0;
  double noise_ = 0;
  double max_error_ = 0;
  double divergence_ = 0;
  int64_t rows_ = 0;
  int64_t agreeing_rows_ = 0;
};

} // namespace attnquant::detail
