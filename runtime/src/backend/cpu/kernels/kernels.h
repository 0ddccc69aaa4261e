// The CPU loops, over pointers and sizes. Each call runs the best SIMD version
// that this processor has.
#pragma once

#include "scheme/grid.h"

#include <cstdint>

namespace attnquant::detail::kernels {

enum class Dtype { kFloat32, kBFloat16, kFloat16 };

constexpr int64_t bytes_of(Dtype dtype) {
  return dtype == Dtype::kFloat32 ? 4 : 2;
}

/// Rows of adjacent values, and where their entries lie in a table that has
/// one for each group. Strides count elements. `out` may be `in`.
struct Tile {
  Dtype dtype;
  const void* in;
  void* out;
  int64_t rows;
  int64_t columns;
  int64_t in_stride;
  int64_t out_stride;
  int64_t table_offset;
  int64_t table_stride;
  /// Whether each column has its own entry, next to that of the one before.
  bool per_column;
  /// Where each row is a group, the rows repeat this often, so that short runs
  /// of them still fill the vectors.
  int64_t planes = 1;
  int64_t in_plane_stride = 0;
  int64_t out_plane_stride = 0;
};

struct Scales {
  const float* to_grid;
  const float* from_grid;
  const float* zero_point;
};

/// Raises each entry to its group's largest magnitude. NaN beats all, unless
/// it is skipped.
void absmax(const Tile& tile, float* table, bool skip_nan);

/// Not for Rounding::kAffine or kLevels. Only NVFP4 reads `tensor_scale`.
void make_scales(
    const Grid& grid,
    float tensor_scale,
    const float* amax,
    int64_t count,
    float* to_grid,
    float* from_grid);

void quantize(const Tile& tile, const Grid& grid, const Scales& scales);

/// The three above in one pass, where each row is a group.
void quantize_rows(const Tile& tile, const Grid& grid, float tensor_scale);

/// Adds `sign` times the table's entries.
void shift(const Tile& tile, const float* table, float sign);

/// The longest row that the functions below take.
inline constexpr int64_t kMaxChannels = 1024;

/// Transforms each row, whose length is a power of two.
void hadamard(const Tile& tile);

/// A codec whose every statistic is static, or lies within one row.
struct RowFormat {
  Grid grid = {};
  Packing packing = {};
  Dtype dtype = Dtype::kFloat32;
  int64_t channels = 0;
  /// The channels that share a dynamic scale. 0 if the scales are static.
  int64_t block = 0;
  /// The size of the Hadamard transform. 0 if there is none.
  int64_t rotation = 0;
  bool rotates_back = false;
  /// Whether the result of each step is rounded to `dtype`.
  bool narrows = false;
  float tensor_scale = 0;
};

/// Strides count bytes, and are 0 along an axis that shares its entry.
struct Strided {
  char* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  template <typename T>
  T* at(int64_t row, int64_t column = 0) const {
    return reinterpret_cast<T*>(
        data + row * row_stride + column * column_stride);
  }
};

struct Rows {
  int64_t count = 0;
  /// Without `in`, the codes are read. Without `out`, they are written.
  Strided in = {};
  Strided out = {};
  Strided codes = {};
  /// Dynamic ones, as they are stored.
  Strided scales = {};
  Strided zero_points = {};
  /// Static float tables. The last three have the same strides.
  Strided bias = {};
  Strided balance = {};
  Strided to_grid = {};
  Strided from_grid = {};
  Strided zero_point = {};
};

/// Every step of the codec, on a few rows at a time. Returns false if it wrote
/// codes for something that is no number.
bool transcode(const RowFormat& format, const Rows& rows);

} // namespace attnquant::detail::kernels
