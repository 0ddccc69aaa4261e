#include "measure/tally.h"

#include "backend/aten/arithmetic.h"
#include "model/token_mask.h"
#include "quant/fake_quant.h"
#include "scheme/exact_tokens.h"

#include <cmath>

namespace attnquant::detail {
namespace {

struct Extremes {
  at::Tensor clipped;
  at::Tensor flushed;
};

/// Rounds as the quantizer did, but on a grid without ends. So a value counts
/// as clipped only if the end of the range changed its result.
Extremes find_extremes(
    const Codec& codec, const at::Tensor& x, int64_t head_axes) {
  const auto [value, scales] = codec.prepare(x.detach(), head_axes);
  const Grid& grid = codec.grid();
  const Groups groups = Groups::of_scales(codec.cfg(), value.sizes());
  if (grid.levels) {
    // A further level would start as far above the last as that starts below.
    const float end = 2 * grid.hi - grid.levels->starts[grid.levels->count - 1];
    const at::Tensor step = groups.spread(scales.from_grid);
    return {
        (value.abs() > step * end) & (step > 0), (step == 0) & (value != 0)};
  }
  Grid endless = grid;
  endless.format.max = endless.hi = 0x1p64f;
  endless.lo = -endless.hi;
  const at::Tensor points = to_grid(value, groups, endless, scales);
  const at::Tensor is_zero = codec.cfg().qscheme
                                 ? points == groups.spread(scales.zero_point)
                                 : points == 0;
  return {(points < grid.lo) | (points > grid.hi), is_zero & (value != 0)};
}

/// The mean for each sequence of `x`, against which `flags` broadcasts.
double unflagged_tokens(const at::Tensor& flags, const at::Tensor& x) {
  const double share =
      flags.count_nonzero().item<double>() / static_cast<double>(flags.numel());
  return (1 - share) * static_cast<double>(x.size(kTokenAxis));
}

std::pair<std::string_view, uint32_t> place_of(Caller caller) {
  return {caller.file_name(), caller.line()};
}

} // namespace

Tally::Tally(const ProbedCall& call, const State& state)
    : caller(call.caller), calls(1) {
  const at::NoGradGuard no_gradient;
  const Site& site = call.quantizer.site();
  const Codec* codec = state.codec.get();
  const ChannelAxes axes =
      ChannelAxes::of(site, call.input.dim(), call.head_axes);
  largest_input = {
      call.input.sizes().vec(), call.input.scalar_type(), call.head_axes, axes};

  at::Tensor input = call.input;
  at::Tensor output = codec ? call.output : call.input;
  const at::Tensor is_real = site.has_tokens() && !call.cached
                                 ? real_tokens(state.name, input)
                                 : at::Tensor();
  at::Tensor counts = real_values(site, input, is_real);
  padding = is_real.defined() ? unflagged_tokens(is_real, input) : 0;
  if (call.cached) {
    largest_input->sizes.end()[kTokenAxis] = call.cached->held;
    counts = call.cached->counts;
    if (counts.defined()) {
      // The first tokens do not count either, but are real.
      const bool is_start = call.cached->held == input.size(kTokenAxis);
      const int64_t first = is_start ? state.setting.cfg.keep_first : 0;
      padding = std::max(
          unflagged_tokens(counts, input) - static_cast<double>(first), 0.0);
    }
  } else if (codec && codec->scheme().keeps_tokens) {
    const TokenRange range = rounded_tokens(codec->cfg(), input.sizes());
    const at::Tensor order = is_real.defined()
                                 ? order_around_padding(codec->cfg(), is_real)
                                 : at::Tensor();
    for (at::Tensor* t : {&input, &output, &counts}) {
      if (t->defined()) {
        *t = range.of(
            order.defined() ? t->take_along_dim(order, kTokenAxis) : *t);
      }
    }
  }
  if (input.numel() == 0 || (counts.defined() && !counts.any().item<bool>())) {
    return;
  }
  // Rotated, every channel would share an outlier's size, and look good.
  table = ChannelTable(
      axes,
      input,
      codec && codec->scheme().leaves_rotated
          ? unrounded(output.to(at::kFloat), codec->cfg())
          : output,
      counts);
  if (!codec) {
    return;
  }
  const auto count = [&](const at::Tensor& flags) {
    return (counts.defined() ? flags & counts : flags)
        .count_nonzero()
        .item<double>();
  };
  const Extremes extremes =
      codec->scheme().has_derived_scale
          ? Extremes{call.clipped, (output == 0) & (input != 0)}
          : find_extremes(*codec, input, call.head_axes);
  rounded = counts.defined() ? count(at::ones_like(extremes.clipped))
                             : static_cast<double>(extremes.clipped.numel());
  clipped = count(extremes.clipped);
  flushed = count(extremes.flushed);
}

Footprint Tally::footprint(
    const Setting& setting, std::optional<int64_t> context) const {
  if (!largest_input) {
    return {};
  }
  return detail::footprint(
      setting,
      largest_input->sizes,
      largest_input->dtype,
      largest_input->head_axes,
      context);
}

int64_t Tally::most_tokens() const {
  return largest_input ? tokens_in(largest_input->sizes) : 0;
}

void Tally::merge(Tally other) {
  if (!largest_input) {
    *this = std::move(other);
    return;
  }
  if (place_of(other.caller) < place_of(caller)) {
    caller = other.caller;
  }
  if (other.largest_input &&
      c10::multiply_integers(other.largest_input->sizes) >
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
