#include "measure/output_error.h"

#include "base/error.h"
#include "scheme/groups.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace attnquant::detail {
namespace {

/// Small enough that a chunk's float64 temporaries stay in the cache.
constexpr int64_t kChunkValues = 1 << 16;

void require_float_output(const at::Tensor& output) {
  if (!output.defined()) {
    fail("`run` returned an undefined tensor; return the model's output");
  }
  if (!output.is_floating_point()) {
    fail(
        "`run` returned a tensor of {}; return floats, such as the logits "
        "that tokens are chosen from. Only compare also takes tokens",
        c10::toString(output.scalar_type()));
  }
  if (output.numel() == 0) {
    fail("`run` returned a tensor without values");
  }
}

/// Probabilities are no logits: their softmax would hide most of the error.
bool looks_like_logits(const at::Tensor& output) {
  return output.dim() > 0 && output.size(-1) > 1 &&
         (output.min().item<double>() < 0 || output.max().item<double>() > 1);
}

double sum_of_squares(const at::Tensor& x) {
  const at::Tensor flat = x.flatten();
  return flat.dot(flat).item<double>();
}

} // namespace

double decibels(double signal, double noise) {
  return noise == 0 ? kInfinity : 10 * std::log10(signal / noise);
}

at::Tensor keep_reference(const at::Tensor& output) {
  require_float_output(output);
  at::Tensor reference = output.detach().clone(at::MemoryFormat::Contiguous);
  if (!(reference.max().item<double>() < kInfinity)) {
    fail(
        "the output holds NaN or inf with every quantizer off, so there is "
        "nothing to compare with. If padding causes it, return only the real "
        "tokens");
  }
  return reference;
}

void OutputErrorSum::add(
    const at::Tensor& reference,
    const at::Tensor& output,
    const at::Tensor& is_real) {
  require_float_output(output);
  if (reference.sizes() != output.sizes()) {
    fail(
        "`run` returned [{}] with the quantizers off and [{}] with them on. It "
        "must do the same work each time: score fixed tokens, from an empty "
        "cache",
        fmt::join(reference.sizes(), ", "),
        fmt::join(output.sizes(), ", "));
  }
  if (!logits_) {
    logits_ = looks_like_logits(reference);
  }
  if (*logits_ && (reference.dim() == 0 || reference.size(-1) < 2)) {
    fail(
        "logits need a last axis of two entries or more, but the output is "
        "[{}]",
        fmt::join(reference.sizes(), ", "));
  }
  const int64_t width = *logits_ || is_real.defined() ? reference.size(-1) : 1;
  const at::Tensor expected = reference.view({-1, width});
  const at::Tensor actual = output.detach().reshape({-1, width});
  const at::Tensor counts =
      is_real.defined() ? is_real.cpu().flatten() : at::Tensor();
  const int64_t step = std::max<int64_t>(kChunkValues / width, 1);
  for (int64_t row = 0; row < expected.size(0); row += step) {
    const auto chunk = [&](const at::Tensor& x) {
      const at::Tensor part = x.slice(0, row, row + step).cpu().to(at::kDouble);
      return counts.defined() ? part.index({counts.slice(0, row, row + step)})
                              : part;
    };
    const at::Tensor a = chunk(expected);
    const at::Tensor b = chunk(actual);
    if (a.numel() == 0) {
      continue;
    }
    rows_ += a.size(0);
    add_differences(a, b);
    if (logits_.value_or(false)) {
      add_logits(a, b);
    }
  }
}

void OutputErrorSum::add_differences(
    const at::Tensor& reference, const at::Tensor& output) {
  at::Tensor error = output - reference;
  double signal = sum_of_squares(reference);
  if (std::isinf(signal)) {
    const at::Tensor masked = reference.isinf();
    signal = sum_of_squares(reference.masked_fill(masked, 0));
    error.masked_fill_(masked.logical_and(output == reference), 0);
  }
  const double noise = sum_of_squares(error);
  signal_ += signal;
  noise_ += std::isfinite(noise) ? noise : kInfinity;
  max_error_ = std::isfinite(noise)
                   ? std::max(max_error_, error.abs_().max().item<double>())
                   : kInfinity;
}

void OutputErrorSum::add_logits(
    const at::Tensor& reference, const at::Tensor& output) {
  const at::Tensor log_p = reference.log_softmax(-1);
  // A masked entry gives 0 * NaN, and adds nothing.
  divergence_ += (log_p - output.log_softmax(-1))
                     .mul_(log_p.exp())
                     .nansum()
                     .item<double>();
  const auto [largest, choice] = output.max(-1);
  agreeing_rows_ += (choice == std::get<1>(reference.max(-1)))
                        .logical_and(largest.isnan().logical_not())
                        .sum()
                        .item<int64_t>();
}

OutputError OutputErrorSum::result() const {
  if (rows_ == 0) {
    fail("the token mask leaves no token of the output to compare");
  }
  OutputError error{decibels(signal_, noise_), max_error_};
  if (logits_.value_or(false)) {
    const auto rows = static_cast<double>(rows_);
    error.kl_divergence =
        std::isinf(noise_) ? kInfinity : std::max(divergence_ / rows, 0.0);
    error.top1_agreement = static_cast<double>(agreeing_rows_) / rows;
  }
  return error;
}

bool repeats(const at::Tensor& reference, const at::Tensor& again) {
  constexpr double kSameDecibels = 50;
  OutputErrorSum sum(/*logits=*/false);
  sum.add(reference, again);
  return sum.result().sqnr_db >= kSameDecibels;
}

} // namespace attnquant::detail
