// Fits the scales of Rounding::kLevels to a row, as `fit_levels` in
// backend/aten does.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_LEVELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_LEVELS_INL_H
#undef ATTNQUANT_LEVELS_INL_H
#else
#define ATTNQUANT_LEVELS_INL_H
#endif

#include "backend/cpu/kernels/formats-inl.h"
#include "backend/cpu/kernels/tile-inl.h"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

class LevelFit {
 public:
  /// `count` is at most kMaxChannels, so that the sums fit 32 bits.
  template <typename Storage>
  HWY_INLINE void load(const typename Storage::Element* row, int64_t count) {
    const Floats most = splat(std::numeric_limits<float>::max());
    count_ = count;
    padded_ = (count + kStep - 1) / kStep * kStep;
    Floats top = splat(0);
    for (int64_t i = 0; i < count; i += kStep) {
      Pair v = i + kStep <= count
                   ? Storage::load(row + i)
                   : Storage::load(Padded(row + i, count - i).values);
      for (Floats* size : {&v.first, &v.second}) {
        *size = min_or_second(max_or_second(hn::Abs(*size), splat(0)), most);
        top = hn::Max(top, *size);
      }
      Float32::store(v, sizes_ + i);
    }
    amax_ = hn::GetLane(hn::MaxOfLanes(kF, top));
  }

  /// The step lies midway between the one of least squares, which shrinks the
  /// row, and the unbiased one, which stretches it. So its length is kept.
  HWY_NOINLINE void fit(const Levels& levels, float& to_grid, float& step) {
    const bool is_tiny = amax_ <= kTinyAmax;
    const float to_units = kFitUnits / (is_tiny ? 1 : amax_);
    Ints sum = hn::Zero(kI);
    Ints squares = hn::Zero(kI);
    for (int64_t i = 0; i < padded_; i += kLanes) {
      const Floats units =
          round_to_integer(hn::Mul(hn::Load(kF, sizes_ + i), splat(to_units)));
      hn::Store(units, kF, units_ + i);
      add(units, sum);
      add(hn::Mul(units, units), squares);
    }
    const float per_mean =
        to_units * static_cast<float>(count_) / std::max(total(sum), 1.0f);
    // The zeros past the row take the lowest level.
    const auto spare = static_cast<int32_t>(
        static_cast<float>(padded_ - count_) * levels.points[0] *
        levels.points[0]);
    float best = 0;
    for (const float mean : kFitMeans) {
      const float factor = per_mean * mean;
      Ints products = hn::Zero(kI);
      Ints norm = hn::Zero(kI);
      for (int64_t i = 0; i < padded_; i += kLanes) {
        const Floats point = nearest_level(
            levels, hn::Mul(hn::Load(kF, sizes_ + i), splat(factor)));
        add(hn::Mul(point, hn::Load(kF, units_ + i)), products);
        add(hn::Mul(point, point), norm);
      }
      const float overlap = std::max(total(products), 1.0f);
      const float least_squares = overlap / total(norm, spare);
      if (const float merit = overlap * least_squares; merit > best) {
        best = merit;
        to_grid = factor;
        step = total(squares) / overlap + least_squares;
      }
    }
    step = is_tiny ? 0 : step * 0.5f / to_units;
  }

 private:
  static HWY_INLINE void add(Floats whole_numbers, Ints& sum) {
    sum = hn::Add(sum, hn::NearestInt(whole_numbers));
  }
  static HWY_INLINE float total(Ints sum, int32_t less = 0) {
    return static_cast<float>(hn::GetLane(hn::SumOfLanes(kI, sum)) - less);
  }

  int64_t count_ = 0;
  int64_t padded_ = 0;
  float amax_ = 0;
  /// Finite magnitudes, and the same in shares of the largest.
  HWY_ALIGN float sizes_[kMaxChannels];
  HWY_ALIGN float units_[kMaxChannels];
};

/// Fills the tables up to a whole vector.
template <typename Storage>
HWY_NOINLINE void fit_levels(
    const Tile& tile, const Grid& grid, float* to_grid, float* steps) {
  LevelFit fit;
  for_each_row<Storage>(tile, [&](const auto* in, auto*, int64_t row) HWY_ATTR {
    fit.load<Storage>(in, tile.columns);
    fit.fit(*grid.levels, to_grid[row], steps[row]);
  });
  const int64_t rows = tile.planes * tile.rows;
  for (int64_t row = rows; row % kLanes != 0; ++row) {
    to_grid[row] = steps[row] = 0;
  }
  for (int64_t i = 0; i < rows; i += kLanes) {
    const Floats step = hn::LoadU(kF, steps + i);
    hn::StoreU(
        grid.scale_format == ScaleFormat::kFloat16
            ? round_scale(kHalf, step)
            : hn::Min(step, splat(kMaxLevelStep)),
        kF,
        steps + i);
  }
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
