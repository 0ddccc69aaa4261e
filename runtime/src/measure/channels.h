// Running sums for each channel of the tensors that pass one quantizer.
#pragma once

#include "base/libtorch.h"
#include "model/site.h"

#include <limits>
#include <vector>

namespace attnquant::detail {

/// Where a canonical tensor has its heads and channels.
struct ChannelAxes {
  static ChannelAxes of(const Site& site, int64_t rank, int64_t head_axes);

  /// Adjacent, and before the channel axis.
  std::vector<int64_t> heads;
  /// Empty for scores, whose last axis counts keys, and for a layer's bias.
  std::optional<int64_t> channel;
};

struct Channel {
  void merge(const Channel& other);

  double mean() const {
    return sum / count;
  }
  double half_range() const {
    return (static_cast<double>(max) - min) / 2;
  }
  double amax() const;
  /// The squares about the mean: rounding can erase all that varies in an
  /// offset channel and still keep its mean. A constant is its own signal.
  double signal() const;

  double count = 0;
  double sum = 0;
  double squares = 0;
  double noise = 0;
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
};

/// Its size is that of one token, however many it has seen.
class ChannelTable {
 public:
  ChannelTable() = default;
  /// `is_real` broadcasts against `input`, or is undefined.
  ChannelTable(
      const ChannelAxes& axes,
      const at::Tensor& input,
      const at::Tensor& output,
      const at::Tensor& is_real);

  /// An axis whose size differs names no heads or channels, and is pooled.
  void merge(ChannelTable other);

  /// Head by head. A channel's count is 0 if it had no finite value.
  const std::vector<Channel>& channels() const {
    return channels_;
  }
  Channel total() const;
  /// Empty where there is no such axis.
  std::optional<int64_t> heads() const {
    return heads_;
  }
  std::optional<int64_t> width() const {
    return width_;
  }
  /// Whether an input held NaN or inf, which no sum includes.
  bool skipped_values() const {
    return skipped_values_;
  }

 private:
  void pool(std::optional<int64_t> heads, std::optional<int64_t> width);

  std::optional<int64_t> heads_;
  std::optional<int64_t> width_;
  std::vector<Channel> channels_;
  bool skipped_values_ = false;
};

/// A channel this much larger than the others takes two bits from them.
inline constexpr double kFlagRatio = 4;

/// The yardstick for that ratio. NaN if the table has seen too little.
double typical_half_range(const ChannelTable& table);

/// NaN if there are none.
double median(std::vector<double> values);

} // namespace attnquant::detail
