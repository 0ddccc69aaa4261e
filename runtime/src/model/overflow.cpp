#include "model/overflow.h"

#include "backend/backend.h"
#include "base/format.h"
#include "quant/codec.h"
#include "scheme/scheme.h"

namespace attnquant::detail {
namespace {

bool has_float16_scales(const Config& cfg) {
  return cfg.blocks && cfg.blocks->scale_format == ScaleFormat::kFloat16;
}

} // namespace

bool Overflow::can_happen(const Config& cfg) {
  return has_float16_scales(cfg) || cfg.use_constant_amax;
}

void Overflow::add(const Config& cfg, const Batch& batch) {
  at::Tensor values = batch.x.detach().to(at::kFloat);
  if (cfg.rotate) {
    values = hadamard(values, *cfg.rotate);
  }
  if (cfg.bias) {
    // The batch's own mean stands in for a bias that is not known yet.
    const Groups groups =
        Groups::of_bias(*cfg.bias, batch.x.sizes(), batch.head_axes);
    values = values - groups.spread(mean_of(
                          {values, batch.head_axes, batch.is_real}, groups));
  }
  if (batch.is_real.defined()) {
    values = values.where(batch.is_real, 0);
  }
  largest_ = Backend::of(values).absmax(
      values, Groups(values.sizes()), /*skip_nan=*/true, largest_);
}

std::optional<std::string> Overflow::fault(const Config& cfg) const {
  if (!largest_.defined()) {
    return std::nullopt;
  }
  const Scheme scheme(cfg);
  const Grid& grid = scheme.grid;
  const double steps = cfg.qscheme         ? (grid.hi - grid.lo) / 2
                       : grid.signed_scale ? -grid.lo
                                           : grid.hi;
  const double most = has_float16_scales(cfg)
                          ? steps * kHalf.max
                          : scheme.constant_amax.value_or(0);
  const auto largest = largest_.item<double>();
  if (largest > most) {
    return formatted(
        "what it rounds reaches {:.6g}, but its format holds at most {:.6g}, "
        "and clips the rest. {}",
        largest,
        most,
        has_float16_scales(cfg)
            ? "Remove 'scale_bits: e5m10' for float32 scales"
            : "Remove use_constant_amax to calibrate the range");
  }
  if (has_float16_scales(cfg) && largest > 0 && largest < steps * kTinyAmax) {
    return formatted(
        "its input reaches only {:.6g}, which is too small for a float16 "
        "scale, and becomes zeros. Scale it up first",
        largest);
  }
  return std::nullopt;
}

std::string describe_overflows(const std::vector<std::string>& faults) {
  return faults.size() == 1 ? faults[0]
                            : formatted(
                                  "{}. {} more quantizers are out of range",
                                  faults[0],
                                  faults.size() - 1);
}

} // namespace attnquant::detail
