#include "quant/observer.h"

#include "error.h"
#include "quant/exact_tokens.h"
#include "quant/fake_quant.h"
#include "quant/fused.h"
#include "quant/reference.h"
#include "recipe/config_traits.h"

namespace attnquant::detail {
namespace {

void require_finite(const at::Tensor& table) {
  if (table.defined() && !table.isfinite().all().item<bool>()) {
    fail("a calibration batch holds NaN or inf");
  }
}

/// Asking another device would make the host wait.
void require_finite_if_cpu(const at::Tensor& table) {
  if (table.is_cpu()) {
    require_finite(table);
  }
}

at::Tensor sum(const at::Tensor& x, at::IntArrayRef axes, bool keep) {
  return x.sum(axes, keep);
}

at::Tensor mean(const at::Tensor& x, at::IntArrayRef axes, bool keep) {
  return x.mean(axes, keep);
}

at::Tensor with_padding_as(const Batch& batch, double value) {
  return batch.is_real.defined() ? batch.x.masked_fill(~batch.is_real, value)
                                 : batch.x;
}

/// In the dtype of the batch. A group without a real token gives zeros.
std::pair<at::Tensor, at::Tensor> extremes(
    const Batch& batch, const Groups& groups) {
  at::Tensor min =
      groups.reduce(with_padding_as(batch, kInfinity), at::amin, kInfinity);
  at::Tensor max =
      groups.reduce(with_padding_as(batch, -kInfinity), at::amax, -kInfinity);
  if (batch.is_real.defined()) {
    const at::Tensor empty = min > max;
    return {min.masked_fill(empty, 0), max.masked_fill(empty, 0)};
  }
  return {min, max};
}

at::Tensor mean_of(const Batch& batch, const Groups& groups) {
  if (!batch.is_real.defined()) {
    return groups.reduce(batch.x, mean, 0);
  }
  const at::Tensor total =
      groups.reduce(with_padding_as(batch, 0).to(at::kFloat), sum, 0);
  const at::Tensor count =
      groups.reduce(batch.is_real.expand_as(batch.x), sum, 0);
  return (total / count.clamp_min(1)).to(batch.x.scalar_type());
}

/// An earlier table, ready to be combined with this batch's.
at::Tensor earlier(
    const at::Tensor& table,
    const Batch& batch,
    const Groups& groups,
    const char* what) {
  groups.check(table, what);
  return reference::beside(batch.x, table).reshape(groups.shape);
}

at::Tensor multipliers(const Calibrator& c, const at::Tensor& amax) {
  return at::linspace(
      c.start_multiplier, c.stop_multiplier, search_steps(c), amax.options());
}

} // namespace

Observer::Observer(Statistics statistics)
    : has_data_(true), bias_is_final_(true), range_(std::move(statistics)) {
  bias_.value = std::exchange(range_.bias, at::Tensor());
}

void Observer::observe(const Config& cfg, const Batch& batch) {
  if (cfg.keep_first == 0) {
    observe_tokens(cfg, batch);
    return;
  }
  // The first tokens are never rounded. The latest will be, in a later step.
  const TokenRange later{
      cfg.keep_first, token_count(batch.x.sizes()) - cfg.keep_first};
  if (later.count <= 0) {
    return;
  }
  const at::Tensor is_real = batch.is_real.defined()
                                 ? later.of(batch.is_real.expand_as(batch.x))
                                 : at::Tensor();
  if (!is_real.defined() || is_real.any().item<bool>()) {
    observe_tokens(cfg, {later.of(batch.x), batch.head_axes, is_real});
  }
}

void Observer::observe_tokens(const Config& cfg, const Batch& batch) {
  if (!calibrates_bias(cfg)) {
    observe_range(cfg, batch);
    has_data_ = true;
    return;
  }
  // As in ModelOpt, the range sees each batch less the bias so far.
  RunningBias bias = bias_is_final_ ? bias_ : next_bias(cfg, batch);
  const Groups groups =
      Groups::of_bias(*cfg.bias, batch.x.sizes(), batch.head_axes);
  groups.check(bias.value, "bias");
  const at::Tensor centred = reference::shift(batch.x, groups, bias.value, -1);
  observe_range(cfg, {centred, batch.head_axes, batch.is_real});
  bias_ = std::move(bias);
  has_data_ = true;
}

Observer::RunningBias Observer::next_bias(
    const Config& cfg, const Batch& batch) const {
  const Groups groups =
      Groups::of_bias(*cfg.bias, batch.x.sizes(), batch.head_axes);
  const int64_t n = bias_.batches;
  RunningBias next;
  next.batches = n + 1;
  if (cfg.bias->method == Bias::Method::kMean) {
    next.value = mean_of(batch, groups).to(at::kFloat);
    if (n > 0) {
      next.value = reference::divide(
          earlier(bias_.value, batch, groups, "bias") * n + next.value, n + 1);
    }
  } else {
    std::tie(next.min, next.max) = extremes(batch, groups);
    if (n > 0) {
      next.min = next.min.minimum(earlier(bias_.min, batch, groups, "bias"));
      next.max = next.max.maximum(earlier(bias_.max, batch, groups, "bias"));
    }
    next.value = (next.max + next.min) / 2;
  }
  next.value = next.value.to(batch.x.scalar_type()).to(at::kFloat);
  require_finite_if_cpu(next.value);
  return next;
}

void Observer::observe_range(const Config& cfg, const Batch& batch) {
  if (!calibrates_range(cfg)) {
    return;
  }
  if (cfg.is_unsigned) {
    check_sign(with_padding_as(batch, 0), cfg);
  }
  const Groups groups = Groups::of_static_range(cfg, batch.x.sizes());
  if (is_searching_) {
    observe_errors(cfg, batch, groups);
  } else if (uses_histogram(cfg)) {
    observe_histogram(batch);
  } else if (observes_min_max(cfg)) {
    observe_min_max(cfg, batch, groups);
  } else {
    observe_max(batch, groups);
  }
}

void Observer::observe_max(const Batch& batch, const Groups& groups) {
  const at::Tensor x = with_padding_as(batch, 0);
  const at::Tensor& running = range_.amax;
  at::Tensor amax;
  if (fused::supports(x)) {
    if (running.defined()) {
      groups.check(running, "range");
    }
    amax = fused::absmax(x, groups, /*skip_nan=*/false, running);
  } else {
    amax = reference::absmax(x, groups, /*skip_nan=*/false);
    if (running.defined()) {
      amax = amax.maximum(earlier(running, batch, groups, "range"));
    }
  }
  if (!amax.is_same(running)) {
    require_finite_if_cpu(amax);
    range_.amax = std::move(amax);
  }
}

void Observer::observe_min_max(
    const Config& cfg, const Batch& batch, const Groups& groups) {
  const auto [batch_min, batch_max] = extremes(batch, groups);
  at::Tensor min = batch_min.to(at::kFloat);
  at::Tensor max = batch_max.to(at::kFloat);
  if (range_.min_val.defined()) {
    const at::Tensor old_min = earlier(range_.min_val, batch, groups, "range");
    const at::Tensor old_max = earlier(range_.max_val, batch, groups, "range");
    if (cfg.calibrator.method == Calibrator::Method::kMovingAverage) {
      min = old_min + (min - old_min) * cfg.calibrator.averaging_constant;
      max = old_max + (max - old_max) * cfg.calibrator.averaging_constant;
    } else {
      min = min.minimum(old_min);
      max = max.maximum(old_max);
    }
  }
  require_finite_if_cpu(min);
  require_finite_if_cpu(max);
  range_.min_val = min;
  range_.max_val = max;
}

void Observer::observe_histogram(const Batch& batch) {
  at::Tensor magnitudes = batch.x.abs().to(at::kFloat);
  if (batch.is_real.defined()) {
    magnitudes = magnitudes.masked_select(batch.is_real);
  }
  const at::Tensor largest = magnitudes.max();
  require_finite(largest);
  histogram_.add(magnitudes);
  range_.amax = largest; // Tells `result` the device.
}

void Observer::observe_errors(
    const Config& cfg, const Batch& batch, const Groups& groups) {
  Config plain = cfg;
  plain.bias.reset();
  plain.rotate.reset();
  plain.keep_first = plain.keep_last = 0;
  const at::Tensor x = with_padding_as(batch, 0).to(at::kFloat);
  const at::Tensor amax = earlier(range_.amax, batch, groups, "range");
  std::vector<at::Tensor> errors;
  for (const at::Tensor& factor : multipliers(cfg.calibrator, amax).unbind()) {
    Statistics candidate;
    candidate.amax = amax * factor;
    const at::Tensor y =
        fake_quantize(x, batch.head_axes, plain, {plain, candidate});
    errors.push_back(
        groups.reduce((y - x).square(), sum, 0).reshape(range_.amax.sizes()));
  }
  const at::Tensor total = at::stack(errors);
  require_finite_if_cpu(total);
  errors_ = errors_.defined() ? errors_ + total : total;
}

void Observer::check_finite() const {
  for (const at::Tensor& table :
       {range_.amax, range_.min_val, range_.max_val, bias_.value, errors_}) {
    require_finite(table);
  }
}

void Observer::start_search() {
  is_searching_ = true;
  bias_is_final_ = true;
  has_data_ = false;
}

Statistics Observer::result(const Config& cfg) const {
  Statistics result = range_;
  result.bias = bias_.value;
  if (!calibrates_range(cfg)) {
    return result;
  }
  if (is_searching_) {
    result.amax =
        range_.amax *
        multipliers(cfg.calibrator, range_.amax).take(errors_.argmin(0));
  } else if (uses_histogram(cfg)) {
    result.amax = at::full_like(range_.amax, histogram_.amax(cfg));
  } else if (observes_min_max(cfg)) {
    derive_range(cfg, result);
  }
  return result;
}

} // namespace attnquant::detail
