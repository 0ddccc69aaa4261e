#include "compare/advice.h"

#include "base/format.h"
#include "quant/fake_quant.h"
#include "recipe/config_io.h"
#include "scheme/groups.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace attnquant::detail {
namespace {

/// Half the noise, which is half a bit.
constexpr double kWorthwhileGain = 2;
constexpr double kTooMuchClipping = 0.01;

/// Whether each channel of each head has a table entry of its own.
bool separates_channels(const Groups& groups, const ChannelAxes& axes) {
  const auto is_separate = [&](int64_t axis) {
    return groups.extents[axis] == 1;
  };
  return axes.channel && is_separate(*axes.channel) &&
         std::ranges::all_of(axes.heads, is_separate);
}

bool has_channel_scales(const Config& cfg, const Tally::Shape& input) {
  return !cfg.rotate &&
         separates_channels(Groups::of_scales(cfg, input.sizes), input.axes);
}

bool removes_offsets(const Config& cfg, const Tally::Shape& input) {
  // Such a range is taken before the bias is subtracted.
  return cfg.bias && (!cfg.bias->dynamic || Scheme(cfg).has_dynamic_blocks) &&
         separates_channels(
             Groups::of_bias(*cfg.bias, input.sizes, input.head_axes),
             input.axes);
}

void drop_fixed_range(Config& cfg) {
  cfg.use_constant_amax = false;
  cfg.constant_amax.reset();
  if (cfg.qscheme) {
    cfg.qscheme->scale.reset();
    cfg.qscheme->zero_point = 0;
  }
}

void add_channel_bias(
    Config& cfg, const Site& site, const Tally::Shape& input) {
  cfg.bias = Bias{};
  if (!site.has_tokens()) {
    cfg.bias->axes.clear();
    for (int64_t axis = 0; axis < std::ssize(input.sizes); ++axis) {
      if (axis != input.axes.channel) {
        cfg.bias->axes.push_back(axis);
      }
    }
  }
  // What is left has both signs, and a smaller range.
  cfg.is_unsigned &= cfg.qscheme.has_value();
  if (cfg.format == Format::kInteger) {
    drop_fixed_range(cfg);
  }
}

void use_channel_scales(
    Config& cfg, const Site& site, const Tally::Shape& input) {
  cfg.axis = input.axes.heads;
  if (input.axes.channel) {
    cfg.axis.push_back(*input.axes.channel);
  }
  if (site.has_tokens()) {
    // These hold at every rank.
    for (int64_t& axis : cfg.axis) {
      axis -= std::ssize(input.sizes);
    }
  }
  // These three need the dynamic scales that go.
  cfg.format = cfg.format == Format::kGaussian ? Format::kInteger : cfg.format;
  cfg.balance = false;
  cfg.keep_bits.reset();
  cfg.blocks.reset();
  cfg.rotate.reset();
  cfg.dynamic = false;
  drop_fixed_range(cfg);
  if (Scheme(cfg).uses_histogram) {
    cfg.calibrator = {};
  }
}

/// The noise that a static scale of its own would leave in a channel, if errors
/// are spread evenly over a step of the grid.
double noise_with_own_scale(
    const Channel& channel, const Grid& grid, bool is_centred) {
  const double amax =
      is_centred
          ? std::max(channel.max - channel.mean(), channel.mean() - channel.min)
          : channel.amax();
  double step =
      2 * amax /
      (grid.levels ? 2 * grid.levels->count - 1.0 : grid.hi - grid.lo);
  if (grid.format.is_float()) {
    // A value's binade starts at about this share of it.
    constexpr double kBinade = 0.74;
    const double power = is_centred ? channel.signal() : channel.squares;
    step = std::ldexp(
        std::max(
            step * grid.format.min_normal(),
            kBinade * std::sqrt(power / channel.count)),
        -grid.format.mantissa_bits);
  }
  return channel.count * step * step / 12;
}

/// By the sum of each channel's noise over its signal, since a median would
/// miss an outlier that wipes out only its own head or block. But a rotation
/// spares the large channels, which weigh most in the output. It goes only if
/// it wipes out a channel, or if the plain sum of noise falls too.
bool channel_scales_would_help(
    const ChannelTable& table, const State& state, bool is_centred) {
  double present = 0;
  double expected = 0;
  double expected_noise = 0;
  bool wipes_out = false;
  for (const Channel& channel : table.channels()) {
    if (channel.half_range() > 0) {
      const double noise =
          noise_with_own_scale(channel, state.codec->grid(), is_centred);
      present += channel.noise / channel.signal();
      expected += noise / channel.signal();
      expected_noise += noise;
      wipes_out |= channel.noise > channel.signal();
    }
  }
  return present > kWorthwhileGain * expected &&
         (!state.setting.cfg.rotate || wipes_out ||
          expected_noise < table.total().noise);
}

/// Whether some channel's mean lies far from its calibrated bias.
bool has_stale_bias(const State& state, const ChannelTable& table) {
  const Config& cfg = state.setting.cfg;
  at::Tensor bias = state.statistics().bias;
  const std::vector<Channel>& channels = table.channels();
  if (!bias.defined() || bias.numel() != std::ssize(channels) ||
      bias.size(-1) != table.width()) {
    return false;
  }
  bias = cfg.rotate ? rotate(bias, *cfg.rotate) : bias;
  bias = (cfg.balance ? bias / state.statistics().balance : bias)
             .cpu()
             .contiguous();
  const double limit = kFlagRatio * typical_half_range(table);
  const float* calibrated = static_cast<const float*>(bias.const_data_ptr());
  return std::ranges::any_of(channels, [&](const Channel& channel) {
    const double drift =
        channel.mean() - calibrated[&channel - channels.data()];
    return std::abs(drift) > std::max(limit, channel.half_range());
  });
}

/// What has to change along with the quantizer's `cfg`.
std::string side_effects(
    const State& state, const Site& site, const Config& advised) {
  std::string text;
  if (state.setting.cfg.rotate && !advised.rotate) {
    text += " in place of the rotation";
  }
  if (state.scheme().leaves_rotated && !advised.rotate) {
    text += formatted(
        ", and stop rotating {}",
        site.role == Role::kKey ? "q" : "what cancels its rotation");
  }
  if (!state.setting.shared_scale.empty()) {
    text += ", and take it out of its shared scale";
  }
  return text;
}

} // namespace

Advice advise(
    const State& state,
    const Site& site,
    const Tally& tally,
    const QuantizerError& error) {
  if (!tally.largest_input || tally.table.total().count == 0) {
    return {};
  }
  const Tally::Shape& input = *tally.largest_input;
  const bool clips = error.clipped > kTooMuchClipping;
  if (has_stale_bias(state, tally.table)) {
    return {"calibrate on data like this, whose means are far from the bias"};
  }
  Config cfg = state.setting.cfg;
  std::vector<std::string_view> steps;
  if (!error.offset_channels.empty() && site.role != Role::kWeight &&
      !removes_offsets(cfg, input)) {
    add_channel_bias(cfg, site, input);
    steps.push_back("subtract each channel's mean");
  }
  // A weight has no bias, so its offsets too need a scale of their own.
  const bool has_large_channels =
      !error.outlier_channels.empty() ||
      (site.role == Role::kWeight && !error.offset_channels.empty());
  if (has_large_channels && !has_channel_scales(cfg, input) &&
      channel_scales_would_help(
          tally.table, state, removes_offsets(cfg, input))) {
    use_channel_scales(cfg, site, input);
    steps.push_back("give each channel its own scale");
  }
  if (clips && Scheme(cfg).has_fixed_range) {
    drop_fixed_range(cfg);
    steps.push_back("calibrate the range, since the fixed one clips");
  }
  if (!steps.empty()) {
    return {
        formatted(
            "{}{}", fmt::join(steps, ", and "), side_effects(state, site, cfg)),
        to_yaml(cfg)};
  }
  if (!clips || !Scheme(cfg).calibrates_range) {
    return {};
  }
  if (cfg.calibrator.method == Calibrator::Method::kMax ||
      cfg.calibrator.method == Calibrator::Method::kMinMax) {
    return {"calibrate on data like this, which exceeds the range"};
  }
  return {
      "calibrate on data like this, or with calibrator: max, since the range "
      "clips"};
}

} // namespace attnquant::detail
