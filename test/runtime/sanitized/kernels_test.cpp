// Under AddressSanitizer, buffers of the exact size show any access past a row.
#include "backend/cpu/kernels/kernels.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <vector>

namespace attnquant::detail::kernels {
namespace {

constexpr int64_t kRows = 67;

/// On ones, which each step but the last leaves as they are.
template <typename T>
void check_bounds(Dtype dtype, T one, int64_t columns, bool per_column) {
  const std::vector<T> ones(kRows * columns, one);
  std::vector<T> out(ones.size());
  const int64_t stride = per_column ? columns : 1;
  Tile tile{
      dtype,
      ones.data(),
      out.data(),
      kRows,
      columns,
      columns,
      columns,
      0,
      stride,
      per_column};
  const std::vector<float> all_one(kRows * stride, 1);
  const std::vector<float> all_zero(all_one.size());

  std::vector<float> amax = all_zero;
  absmax(tile, amax.data(), /*skip_nan=*/true);
  EXPECT_EQ(amax, all_one);
  std::vector<float> to = all_zero;
  std::vector<float> from = all_zero;
  using enum Rounding;
  for (const Rounding rounding :
       {kInteger, kSteps, kFloat, kFloatByDivision, kAffine}) {
    const Grid grid{rounding, ScaleFormat::kFloat32, -1, 1, 1, 1};
    make_scales(grid, 0, amax.data(), std::ssize(amax), to.data(), from.data());
    out.assign(out.size(), 0);
    quantize(tile, grid, {to.data(), from.data(), all_zero.data()});
    EXPECT_EQ(out, ones);
  }
  out.assign(out.size(), 0);
  shift(tile, all_zero.data(), -1);
  EXPECT_EQ(out, ones);
  if (per_column) {
    return;
  }
  out.assign(out.size(), 0);
  quantize_rows(tile, {kInteger, ScaleFormat::kE8M0, -127, 127}, 0);
  EXPECT_EQ(out, ones);
  out.assign(out.size(), 0);
  quantize_rows(tile, {kSteps, ScaleFormat::kFloat16, -8, 7, 0, 0, true}, 0);
  EXPECT_EQ(out, ones);
  if ((columns & (columns - 1)) == 0) {
    hadamard(tile);
    EXPECT_EQ(out.back(), columns == 1 ? one : T{0});
  }
}

TEST(Kernels, StayWithinTheirRows) {
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    hwy::SetSupportedTargetsForTest(rest & -rest);
    for (const int64_t columns : {1, 2, 7, 8, 15, 16, 17, 32, 100, 1024}) {
      for (const bool per_column : {false, true}) {
        check_bounds<float>(Dtype::kFloat32, 1, columns, per_column);
        check_bounds<uint16_t>(Dtype::kBFloat16, 0x3f80, columns, per_column);
        check_bounds<uint16_t>(Dtype::kFloat16, 0x3c00, columns, per_column);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

} // namespace
} // namespace attnquant::detail::kernels
