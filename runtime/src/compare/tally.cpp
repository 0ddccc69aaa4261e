#include "compare/tally.h"

#include "quant/exact_tokens.h"
#include "quant/fake_quant.h"
#include "quant/reference.h"
#include "recipe/config_traits.h"
#include "token_mask.h"

#include <cmath>

namespace attnquant::detail {
namespace {

struct Extremes {
  at::Tensor clipped;
  at::Tensor flushed;
};

/// Rounds as the quantizer did, but on a grid without ends. So a value counts
/// as clipped only if the end of the range changed its result.
Extremes find_extremes(const ProbedCall& call, const State& state) {
  const Config& cfg = state.setting.cfg;
  if (has_derived_scale(cfg)) {
    return {call.clipped, (call.output == 0) & (call.input != 0)};
  }
  const auto [value, scales] =
      rounding_input(call.input, call.head_axes, cfg, state.parameters);
  const kernels::Grid& grid = state.parameters.grid;
  kernels::Grid endless = grid;
  endless.hi = 0x1p64f;
  endless.lo = -endless.hi;
  const Groups groups = Groups::of_scales(cfg, value.sizes());
  const at::Tensor points = reference::to_grid(value, groups, endless, scales);
  const at::Tensor is_zero =
      cfg.qscheme
          ? points == groups.spread(reference::beside(value, scales.zero_point))
          : points == 0;
  return {(points < grid.lo) | (points > grid.hi), is_zero & (value != 0)};
}

std::pair<std::string_view, uint32_t> place_of(
    const std::source_location& caller) {
  return {caller.file_name(), caller.line()};
}

} // namespace

Tally::Tally(const ProbedCall& call, const State& state)
    : caller(call.caller), calls(1) {
  const at::NoGradGuard no_gradient;
  const Site& site = call.quantizer.site();
  const Config& cfg = state.setting.cfg;
  const bool is_enabled = state.setting.enable;
  const ChannelAxes axes =
      ChannelAxes::of(state.name, site, call.input.dim(), call.head_axes);
  largest_input = {
      call.input.sizes().vec(), call.input.scalar_type(), call.head_axes, axes};

  RealTokens real =
      site.has_tokens() ? real_tokens(state.name, call.input) : RealTokens();
  at::Tensor input = call.input;
  at::Tensor output = is_enabled ? call.output : call.input;
  if (is_enabled && keeps_tokens(cfg)) {
    const TokenRange range = rounded_tokens(cfg, input.sizes());
    if (real.mask.defined()) {
      real.mask = range.of(real.mask);
    }
    input = range.of(input);
    output = range.of(output);
  }
  if (real.none || input.numel() == 0) {
    return;
  }
  if (is_enabled && leaves_rotated(cfg)) {
    // Rotated, every channel would share an outlier's size, and look good.
    output = rotate(output.to(at::kFloat), *cfg.rotate);
  }
  table = ChannelTable(axes, input, output, real.mask);
  if (is_enabled) {
    count_extremes(call, state, real.mask);
  }
}

void Tally::count_extremes(
    const ProbedCall& call, const State& state, const at::Tensor& is_real) {
  const auto count = [&](const at::Tensor& flags) {
    return (is_real.defined() ? flags & is_real : flags)
        .count_nonzero()
        .item<double>();
  };
  const Extremes extremes = find_extremes(call, state);
  rounded = is_real.defined() ? count(at::ones_like(extremes.clipped))
                              : static_cast<double>(extremes.clipped.numel());
  clipped = count(extremes.clipped);
  flushed = count(extremes.flushed);
}

void Tally::merge(Tally other) {
  if (!was_called()) {
    *this = std::move(other);
    return;
  }
  if (place_of(other.caller) < place_of(caller)) {
    caller = other.caller;
  }
  if (c10::multiply_integers(other.largest_input->sizes) >
      c10::multiply_integers(largest_input->sizes)) {
    largest_input = std::move(other.largest_input);
  }
  if (!other.table.channels().empty()) {
    table.merge(std::move(other.table));
  }
  calls += other.calls;
  rounded += other.rounded;
  clipped += other.clipped;
  flushed += other.flushed;
}

} // namespace attnquant::detail
