#include "measure/channels.h"

#include <algorithm>
#include <cmath>

namespace attnquant::detail {
namespace {

at::Tensor on_host(const at::Tensor& x, at::ScalarType dtype) {
  return x.cpu()
      .to(dtype, false, false, at::MemoryFormat::Contiguous)
      .contiguous();
}

void add_value(Channel& channel, float input, float output) {
  const double value = input;
  const double error = value - output;
  channel.count += 1;
  channel.sum += value;
  channel.squares += value * value;
  channel.noise += std::isnan(error) ? std::numeric_limits<double>::infinity()
                                     : error * error;
  channel.min = std::min(channel.min, input);
  channel.max = std::max(channel.max, input);
}

} // namespace

ChannelAxes ChannelAxes::of(const Site& site, int64_t rank, int64_t head_axes) {
  if (rank == 0 || site.role == Role::kBias) {
    return {};
  }
  if (site.role == Role::kWeight) {
    return {{}, 0};
  }
  if (site.is_of_layer()) {
    return {{}, site.layer == Layer::kLinear || rank < 3 ? rank - 1 : 1};
  }
  ChannelAxes axes;
  for (int64_t axis = rank - 2 - head_axes; axis < rank - 2; ++axis) {
    axes.heads.push_back(axis);
  }
  if (site.role != Role::kScores && site.role != Role::kProbabilities) {
    axes.channel = rank - 1;
  }
  return axes;
}

void Channel::merge(const Channel& other) {
  count += other.count;
  sum += other.sum;
  squares += other.squares;
  noise += other.noise;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

double Channel::amax() const {
  return count == 0 ? 0 : std::max(std::abs(min), std::abs(max));
}

double Channel::signal() const {
  // The two extremes alone give this much, whatever the subtraction cancels.
  const double at_least = 2 * half_range() * half_range();
  return min < max ? std::max(squares - sum * mean(), at_least) : squares;
}

ChannelTable::ChannelTable(
    const ChannelAxes& axes,
    const at::Tensor& input,
    const at::Tensor& output,
    const at::Tensor& is_real) {
  // The tensor as [outer, heads, middle, width, inner].
  const auto extent = [&](int64_t begin, int64_t end) {
    return c10::multiply_integers(input.sizes().slice(begin, end - begin));
  };
  const int64_t first_head = axes.heads.empty() ? 0 : axes.heads.front();
  const int64_t past_heads = first_head + std::ssize(axes.heads);
  const int64_t heads = extent(first_head, past_heads);
  const int64_t middle = extent(past_heads, axes.channel.value_or(past_heads));
  const int64_t width = axes.channel ? input.size(*axes.channel) : 1;
  const int64_t inner =
      extent(axes.channel ? *axes.channel + 1 : past_heads, input.dim());
  if (!axes.heads.empty()) {
    heads_ = heads;
  }
  if (axes.channel) {
    width_ = width;
  }
  channels_.resize(heads * width);

  const at::Tensor before = on_host(input, at::kFloat);
  const at::Tensor after =
      output.is_same(input) ? before : on_host(output, at::kFloat);
  const at::Tensor mask = is_real.defined()
                              ? on_host(is_real.expand_as(input), at::kBool)
                              : at::Tensor();
  const float* x = static_cast<const float*>(before.const_data_ptr());
  const float* y = static_cast<const float*>(after.const_data_ptr());
  const bool* counts = mask.defined()
                           ? static_cast<const bool*>(mask.const_data_ptr())
                           : nullptr;
  const int64_t values = input.numel();
  for (int64_t i = 0, row = 0; i < values; ++row) {
    Channel* channel = &channels_[row / middle % heads * width];
    for (const Channel* end = channel + width; channel != end; ++channel) {
      for (const int64_t stop = i + inner; i < stop; ++i) {
        if (counts && !counts[i]) {
          continue;
        }
        if (std::isfinite(x[i])) {
          add_value(*channel, x[i], y[i]);
        } else {
          skipped_values_ = true;
        }
      }
    }
  }
}

void ChannelTable::merge(ChannelTable other) {
  if (channels_.empty()) {
    *this = std::move(other);
    return;
  }
  if (heads_ != other.heads_ || width_ != other.width_) {
    const auto heads = heads_ == other.heads_ ? heads_ : std::nullopt;
    const auto width = width_ == other.width_ ? width_ : std::nullopt;
    pool(heads, width);
    other.pool(heads, width);
  }
  for (size_t i = 0; i < channels_.size(); ++i) {
    channels_[i].merge(other.channels_[i]);
  }
  skipped_values_ |= other.skipped_values_;
}

void ChannelTable::pool(
    std::optional<int64_t> heads, std::optional<int64_t> width) {
  std::vector<Channel> pooled(heads.value_or(1) * width.value_or(1));
  for (int64_t i = 0; i < std::ssize(channels_); ++i) {
    const int64_t head = heads ? i / width_.value_or(1) : 0;
    const int64_t column = width ? i % *width : 0;
    pooled[head * width.value_or(1) + column].merge(channels_[i]);
  }
  heads_ = heads;
  width_ = width;
  channels_ = std::move(pooled);
}

Channel ChannelTable::total() const {
  Channel all;
  for (const Channel& channel : channels_) {
    all.merge(channel);
  }
  return all;
}

double typical_half_range(const ChannelTable& table) {
  // With fewer values in a channel, chance alone gives large ratios.
  constexpr double kMinCount = 4;
  std::vector<double> half_ranges;
  for (const Channel& channel : table.channels()) {
    if (channel.count >= kMinCount && channel.half_range() > 0) {
      half_ranges.push_back(channel.half_range());
    }
  }
  return median(std::move(half_ranges));
}

double median(std::vector<double> values) {
  if (values.empty()) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  // The lower of two middle values, as in LibTorch. Their mean could be NaN.
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

} // namespace attnquant::detail
