// Granularity: which values of a tensor share one entry of a table, be it a
// range, a scale or a bias.
#pragma once

#include "base/libtorch.h"
#include "scheme/scheme.h"

#include <limits>

namespace attnquant::detail {

inline constexpr int64_t kTokenAxis = -2;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Groups {
  /// One group for the whole tensor.
  explicit Groups(at::IntArrayRef sizes);

  /// The groups of `cfg`'s scales.
  static Groups of_scales(const Config& cfg, at::IntArrayRef sizes);
  static Groups of_bias(
      const Bias& bias, at::IntArrayRef sizes, int64_t head_axes);
  /// The blocks that `rotation` transforms.
  static Groups of_rotation(const Rotation& rotation, at::IntArrayRef sizes);

  int64_t rank() const {
    return std::ssize(sizes);
  }
  /// Whether each group lies within one token's channels.
  bool are_rows() const;
  /// Fails unless `table`, from earlier inputs, has an entry for each group.
  void check(const at::Tensor& table, const char* what) const;

  using Reduction = at::Tensor (*)(const at::Tensor&, at::IntArrayRef, bool);

  /// Applies at::amax or the like to each group. Ragged blocks are filled up
  /// with `padding`.
  at::Tensor reduce(at::Tensor x, Reduction reduction, double padding) const;
  /// Makes a table broadcast against the tensor.
  at::Tensor spread(const at::Tensor& table) const;

  /// Those of the tensor, which outlives this.
  at::IntArrayRef sizes;
  /// The length of a group along each axis. The last may be shorter.
  at::DimVector extents;
  /// The shape of a table.
  at::DimVector shape;

 private:
  void set_extent(int64_t axis, int64_t extent);
  void separate_all();
  int64_t index_of(int64_t axis) const;
};

/// Which axes a table follows, whatever their sizes.
struct Reach {
  static Reach of_scales(const Config& cfg, int64_t rank);
  static Reach of_bias(const Bias& bias, int64_t rank, int64_t head_axes);

  /// How many tokens share an entry: 1, those of a block, or kWholeAxis.
  int64_t tokens = 1;
  bool separates_batch = false;
  bool separates_channels = false;
  /// Whether each entry belongs to one token of one head.
  bool within_rows = false;
};

/// Whether one token's result depends on another, through what is dynamic.
bool spans_tokens(const Config& cfg, int64_t rank, int64_t head_axes);

} // namespace attnquant::detail
