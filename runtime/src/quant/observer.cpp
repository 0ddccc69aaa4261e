#include "quant/observer.h"

#include "backend/aten/arithmetic.h"
#include "base/error.h"
#include "quant/codec.h"

namespace attnquant::detail {
namespace {

void require_finite(const at::Tensor& table) {
  if (table.defined() && !table.isfinite().all().item<bool>()) {
    throw_error(kNotFinite);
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

/// 0 if it holds only padding.
at::Tensor weight_of(const Batch& batch) {
  const at::Tensor one = at::ones({}, batch.x.options().dtype(at::kFloat));
  if (!batch.weighs_by_tokens) {
    return batch.is_real.defined() ? one * batch.is_real.any() : one;
  }
  const at::Tensor rows = one.expand_as(batch.x.select(-1, 0).unsqueeze(-1));
  return (batch.is_real.defined() ? rows * batch.is_real : rows).sum();
}

/// An earlier table, if there is one, ready to be combined with this batch's.
at::Tensor earlier(
    const at::Tensor& table,
    const Batch& batch,
    const Groups& groups,
    const char* what) {
  if (!table.defined()) {
    return table;
  }
  groups.check(table, what);
  return beside(batch.x, table).reshape(groups.shape);
}

/// On the CPU, since another device's linspace may round differently.
at::Tensor multipliers(const Calibrator& c) {
  return at::linspace(
      c.start_multiplier, c.stop_multiplier, search_steps(c), at::kFloat);
}

} // namespace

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

Observer::Observer(Statistics statistics)
    : batches_(1), bias_is_final_(true), range_(std::move(statistics)) {
  bias_.value = std::exchange(range_.bias, at::Tensor());
}

void Observer::observe(const Config& cfg, const Batch& batch) {
  const Scheme scheme(cfg);
  if (batch.is_real.defined() && batch.is_real.is_cpu()) {
    if (!batch.is_real.any().item<bool>()) {
      return;
    }
  } else if (batch.is_real.defined() || real_batches_.defined()) {
    const auto options = batch.x.options().dtype(at::kFloat);
    real_batches_ = real_batches_.defined() ? real_batches_
                                            : at::full({}, batches_, options);
    is_real_batch_ = batch.is_real.defined()
                         ? batch.is_real.any()
                         : at::ones({}, options.dtype(at::kBool));
  }
  if (cfg.bias && scheme.calibrates_bias) {
    // As in ModelOpt, the range sees each batch less the bias so far.
    const Groups groups =
        Groups::of_bias(*cfg.bias, batch.x.sizes(), batch.head_axes);
    RunningBias bias =
        bias_is_final_ ? bias_ : next_bias(cfg.bias->method, batch, groups);
    groups.check(bias.value, "bias");
    const Backend& backend = Backend::of(batch.x);
    at::Tensor centred = backend.make_output(batch.x, {});
    backend.shift(batch.x, groups, bias.value, -1, centred);
    observe_range(cfg, scheme, {centred, batch.head_axes, batch.is_real});
    if (cfg.balance) {
      balance_.add_keys({centred, batch.head_axes, batch.is_real});
    }
    bias_ = std::move(bias);
  } else {
    observe_range(cfg, scheme, batch);
  }
  ++batches_;
  if (real_batches_.defined()) {
    real_batches_ = real_batches_ + is_real_batch_;
  }
}

template <typename Combine>
at::Tensor Observer::update(
    const at::Tensor& old,
    const at::Tensor& alone,
    const Combine& combine) const {
  if (!old.defined()) {
    return alone;
  }
  return real_batches_.defined() ? combine(old)
                                       .where(real_batches_ > 0, alone)
                                       .where(is_real_batch_, old)
                                 : combine(old);
}

Observer::RunningBias Observer::next_bias(
    Bias::Method method, const Batch& batch, const Groups& groups) const {
  const auto before = [&](const at::Tensor& table) {
    return earlier(table, batch, groups, "bias");
  };
  RunningBias next;
  if (method == Bias::Method::kMean) {
    const at::Tensor value = mean_of(batch, groups).to(at::kFloat);
    const at::Tensor weight = weight_of(batch);
    next.value = value;
    next.weight = weight;
    if (bias_.value.defined()) {
      const at::Tensor so_far = beside(batch.x, bias_.weight);
      next.weight = so_far + weight;
      next.value = (before(bias_.value) * so_far + value * weight) /
                   next.weight.clamp_min(1);
    }
  } else {
    const auto [min, max] = extremes(batch, groups);
    next.min = update(before(bias_.min), min, [&](const at::Tensor& old) {
      return old.minimum(min);
    });
    next.max = update(before(bias_.max), max, [&](const at::Tensor& old) {
      return old.maximum(max);
    });
    next.value = middle(next.max, next.min);
  }
  next.value = next.value.to(batch.x.scalar_type()).to(at::kFloat);
  require_finite_if_cpu(next.value);
  return next;
}

void Observer::observe_range(
    const Config& cfg, const Scheme& scheme, const Batch& batch) {
  if (!scheme.calibrates_range) {
    return;
  }
  if (cfg.is_unsigned) {
    check_sign(with_padding_as(batch, 0), cfg);
  }
  // NVFP4 has one range for the tensor.
  const Groups groups = scheme.has_dynamic_blocks
                            ? Groups(batch.x.sizes())
                            : Groups::of_scales(cfg, batch.x.sizes());
  if (is_searching_) {
    observe_errors(cfg, batch, groups);
  } else if (scheme.uses_histogram) {
    observe_histogram(batch);
  } else if (scheme.observes_min_max) {
    observe_min_max(cfg, batch, groups);
  } else {
    observe_max(batch, groups);
  }
}

void Observer::observe_max(const Batch& batch, const Groups& groups) {
  const at::Tensor x = with_padding_as(batch, 0);
  if (range_.amax.defined()) {
    groups.check(range_.amax, "range");
  }
  at::Tensor amax =
      Backend::of(x).absmax(x, groups, /*skip_nan=*/false, range_.amax);
  if (!amax.is_same(range_.amax)) {
    require_finite_if_cpu(amax);
    range_.amax = std::move(amax);
  }
}

void Observer::observe_min_max(
    const Config& cfg, const Batch& batch, const Groups& groups) {
  const Calibrator& calibrator = cfg.calibrator;
  const auto next =
      [&](const at::Tensor& table, const at::Tensor& extreme, auto wider) {
        const at::Tensor value = extreme.to(at::kFloat);
        at::Tensor result = update(
            earlier(table, batch, groups, "range"),
            value,
            [&](const at::Tensor& old) {
              return calibrator.method == Calibrator::Method::kMovingAverage
                         ? old + (value - old) * calibrator.averaging_constant
                         : wider(value, old);
            });
        require_finite_if_cpu(result);
        return result;
      };
  const auto [min, max] = extremes(batch, groups);
  std::tie(range_.min_val, range_.max_val) = std::pair(
      next(range_.min_val, min, at::minimum),
      next(range_.max_val, max, at::maximum));
}

void Observer::observe_histogram(const Batch& batch) {
  at::Tensor magnitudes = batch.x.abs().to(at::kFloat);
  if (batch.is_real.defined()) {
    magnitudes = magnitudes.masked_select(batch.is_real);
  }
  if (magnitudes.numel() == 0) {
    return;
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
  const at::Tensor x = with_padding_as(batch, 0).to(at::kFloat);
  const at::Tensor amax = earlier(range_.amax, batch, groups, "range");
  std::vector<at::Tensor> errors;
  for (const at::Tensor& factor : multipliers(cfg.calibrator).unbind()) {
    const at::Tensor y =
        Codec(plain, {.amax = amax * factor}).round(x, batch.head_axes);
    errors.push_back(
        groups.reduce((y - x).square(), sum, 0).reshape(range_.amax.sizes()));
  }
  const at::Tensor total = at::stack(errors);
  require_finite_if_cpu(total);
  errors_ = errors_.defined() ? errors_ + total : total;
}

void Observer::settle() {
  if (real_batches_.defined()) {
    batches_ = std::exchange(real_batches_, {}).item<int64_t>();
  }
  for (const at::Tensor& table :
       {range_.amax, range_.min_val, range_.max_val, bias_.value, errors_}) {
    require_finite(table);
  }
}

void Observer::start_search() {
  is_searching_ = true;
  bias_is_final_ = true;
  batches_ = 0;
}

Statistics Observer::result(const Config& cfg) const {
  const Scheme scheme(cfg);
  Statistics result = range_;
  result.bias = bias_.value;
  if (cfg.balance && cfg.rotate) {
    result.balance = balance_.factors(result.bias);
    result.bias = hadamard(result.bias * result.balance, *cfg.rotate);
  }
  if (!scheme.calibrates_range) {
    return result;
  }
  if (is_searching_) {
    result.amax =
        range_.amax *
        beside(errors_, multipliers(cfg.calibrator)).take(errors_.argmin(0));
  } else if (scheme.uses_histogram) {
    result.amax = at::full_like(range_.amax, histogram_.amax(cfg));
  } else if (scheme.observes_min_max) {
    derive_range(scheme.grid, result);
  }
  return result;
}

} // namespace attnquant::detail
