// The CPU loops, over pointers and sizes. Each call runs the best SIMD version
// that this processor has.
#pragma once

#include <attnquant/config.h>

#include <cstdint>

namespace attnquant::detail::kernels {

enum class Dtype { kFloat32, kBFloat16, kFloat16 };

/// With the scales `to` and `from` of Scales, and `round` clamped to the grid:
enum class Rounding {
  kInteger,         ///< round(x * to) / from
  kSteps,           ///< round(x * to) * from, for integers
  kFloat,           ///< round(x * to) * from
  kFloatByDivision, ///< round(x / to) * from, where NaN saturates
  kAffine, ///< (round(x * to) + zero_point, clamped, - zero_point) * from
};

struct Grid {
  Rounding rounding = Rounding::kInteger;
  ScaleFormat scale_format = ScaleFormat::kFloat32;
  float lo = 0;
  float hi = 0;
  /// For float formats.
  int mantissa_bits = 0;
  float min_normal = 0;
  /// Each range is the value of largest magnitude, and maps to `lo`.
  bool signed_scale = false;
};

inline constexpr Grid kE4M3Grid = {
    Rounding::kFloat, ScaleFormat::kFloat32, -448, 448, 3, 0x1p-6f};

inline constexpr Grid kFloat16Grid = {
    Rounding::kFloat, ScaleFormat::kFloat32, -65504, 65504, 10, 0x1p-14f};

/// Whether a scale is the grid's step, as it is stored, and not ModelOpt's
/// factor.
constexpr bool has_plain_steps(const Grid& grid) {
  return grid.signed_scale || grid.scale_format == ScaleFormat::kFloat16;
}

/// Only ModelOpt's float32 scales take NaN as a group's range.
constexpr bool skips_nan(const Grid& grid) {
  return grid.signed_scale || grid.scale_format != ScaleFormat::kFloat32;
}

/// At or below this, a range counts as empty.
inline constexpr float kTinyAmax = 0x1p-24f;
/// Below this, an NVFP4 block scale counts as 1.
inline constexpr float kTinyBlockScale = 1e-5f;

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
};

struct Scales {
  const float* to_grid;
  const float* from_grid;
  const float* zero_point;
};

/// Raises each entry to its group's largest magnitude. NaN beats all, unless
/// it is skipped.
void absmax(const Tile& tile, float* table, bool skip_nan);

/// Not for Rounding::kAffine. Only NVFP4 reads `tensor_amax`.
void make_scales(
    const Grid& grid,
    float tensor_amax,
    const float* amax,
    int64_t count,
    float* to_grid,
    float* from_grid);

void quantize(const Tile& tile, const Grid& grid, const Scales& scales);

/// The three above in one pass, where each row is a group.
void quantize_rows(const Tile& tile, const Grid& grid, float tensor_amax);

/// Adds `sign` times the table's entries.
void shift(const Tile& tile, const float* table, float sign);

inline constexpr int64_t kMaxHadamardSize = 1024;

/// Transforms each row, whose length is a power of two.
void hadamard(const Tile& tile);

} // namespace attnquant::detail::kernels
