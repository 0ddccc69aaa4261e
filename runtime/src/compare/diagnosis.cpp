#include "compare/diagnosis.h"

#include "measure/output_error.h"
#include "recipe/setting_text.h"

#include <algorithm>
#include <cmath>

namespace attnquant::detail {
namespace {

double median_sqnr(const ChannelTable& table) {
  std::vector<double> sqnrs;
  for (const Channel& channel : table.channels()) {
    // A channel of zeros has nothing to lose.
    if (channel.squares > 0) {
      sqnrs.push_back(decibels(channel.signal(), channel.noise));
    }
  }
  const Channel all = table.total();
  return sqnrs.empty() && all.count > 0 ? decibels(0, all.noise)
                                        : median(std::move(sqnrs));
}

void flag_channels(const ChannelTable& table, QuantizerError& error) {
  if (!table.width()) {
    return;
  }
  const std::vector<Channel>& channels = table.channels();
  const double typical = typical_half_range(table);
  for (int64_t i = 0; i < std::ssize(channels); ++i) {
    const Channel& channel = channels[i];
    const auto flag = [&](std::vector<FlaggedChannel>& flags, double size) {
      if (size > kFlagRatio * typical) {
        flags.push_back(
            {table.heads() ? std::optional(i / *table.width()) : std::nullopt,
             i % *table.width(),
             channel.mean(),
             size / typical});
      }
    };
    if (std::abs(channel.mean()) > channel.half_range()) {
      flag(error.offset_channels, std::abs(channel.mean()));
    }
    flag(error.outlier_channels, channel.half_range());
  }
  for (auto* flags : {&error.offset_channels, &error.outlier_channels}) {
    std::ranges::stable_sort(*flags, std::greater(), &FlaggedChannel::ratio);
  }
}

} // namespace

QuantizerError diagnose(const State& state, const Tally& tally) {
  const Footprint size = tally.lengths.footprint(state.setting);
  const Channel all = tally.table.total();
  QuantizerError error{
      .name = state.name,
      .file = tally.caller.file_name(),
      .line = tally.caller.line(),
      .format =
          format_of(state.setting) + "; " + granularity_of(state.setting.cfg),
      .bits_per_value = size.bits / size.values,
      .median_sqnr_db = median_sqnr(tally.table),
      .sqnr_db = all.count > 0 ? decibels(all.squares, all.noise) : NAN,
      .clipped = tally.clipped / tally.rounded,
      .flushed = tally.flushed / tally.rounded};
  if (all.count > 0) {
    flag_channels(tally.table, error);
  }
  return error;
}

} // namespace attnquant::detail
