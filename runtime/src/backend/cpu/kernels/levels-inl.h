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
  /// `count` is at most kMaxChannels, so that the sums are exact.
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
  template <int kCount>
  HWY_NOINLINE void fit(const Levels& levels, float& to_grid, float& step) {
    const bool is_tiny = amax_ <= kTinyAmax;
    const float to_units = kFitUnits / (is_tiny ? 1 : amax_);
    Floats sum = splat(0);
    Ints squares = hn::Zero(kI);
    for (int64_t i = 0; i < padded_; i += kLanes) {
      const Floats units =
          round_to_integer(hn::Mul(hn::Load(kF, sizes_ + i), splat(to_units)));
      hn::Store(units, kF, units_ + i);
      sum = hn::Add(sum, units);
      squares = hn::Add(squares, hn::NearestInt(hn::Mul(units, units)));
    }
    const float per_mean =
        to_units * static_cast<float>(count_) / std::max(total(sum), 1.0f);
    // The zeros past the row take the lowest level.
    const auto spare = static_cast<int32_t>(
        static_cast<float>(padded_ - count_) * levels.points[0] *
        levels.points[0]);
    const float energy = total(squares);
    float best = 0;
    float best_factor = 0;
    float both_steps = 0;
    HWY_UNROLL(5)
    for (const float mean : kFitMeans) {
      const float factor = per_mean * mean;
      Floats products = splat(0);
      Floats norm = splat(0);
      for (int64_t i = 0; i < padded_; i += kLanes) {
        const Floats point = nearest_level(
            levels, kCount, hn::Mul(hn::Load(kF, sizes_ + i), splat(factor)));
        products = hn::MulAdd(point, hn::Load(kF, units_ + i), products);
        norm = hn::MulAdd(point, point, norm);
      }
      const float overlap = std::max(total(products), 1.0f);
      const float least_squares = overlap / total(norm, spare);
      const float merit = overlap * least_squares;
      const float steps = energy / overlap + least_squares;
      // Which is best cannot be foreseen, so there is no branch.
      best_factor = merit > best ? factor : best_factor;
      both_steps = merit > best ? steps : both_steps;
      best = std::max(best, merit);
    }
    to_grid = best_factor;
    step = is_tiny ? 0 : both_steps * 0.5f / to_units;
  }

 private:
  static HWY_INLINE float total(Floats whole_numbers, int32_t less = 0) {
    return total(hn::NearestInt(whole_numbers), less);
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
  const int count = grid.levels->count;
  const auto choose = count == 2   ? &LevelFit::fit<2>
                      : count == 4 ? &LevelFit::fit<4>
                                   : &LevelFit::fit<8>;
  for_each_row<Storage>(tile, [&](const auto* in, auto*, int64_t row) HWY_ATTR {
    fit.load<Storage>(in, tile.columns);
    (fit.*choose)(*grid.levels, to_grid[row], steps[row]);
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
