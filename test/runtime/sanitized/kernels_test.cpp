// Under AddressSanitizer, buffers of the exact size show any access past a row.
#include "backend/cpu/kernels/attention.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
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
    const Grid grid{
        rounding, ScaleFormat::kFloat32, -1, 1, describe(Format::kE2M1)};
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
  quantize_rows(tile, {kSteps, ScaleFormat::kFloat16, -8, 7, {}, true}, 0);
  EXPECT_EQ(out, ones);
  if ((columns & (columns - 1)) == 0) {
    hadamard(tile);
    EXPECT_EQ(out.back(), columns == 1 ? one : T{0});
  }
}

/// Rows of ones go to codes and back, and attention averages them.
void check_codes(
    const Grid& grid,
    int bits,
    int64_t channels,
    int64_t block,
    int64_t tokens) {
  const RowFormat format{
      .grid = grid,
      .packing = {bits, bits},
      .channels = channels,
      .block = block};
  const int64_t blocks = (channels + block - 1) / block;
  const int64_t scale_bytes = describe(grid.scale_format).bytes;
  const int64_t row_bytes = format.packing.row_bytes(channels);
  std::vector<float> ones(tokens * channels, 1);
  std::vector<float> out(ones.size());
  std::vector<char> codes(tokens * row_bytes);
  std::vector<char> scales(tokens * blocks * scale_bytes);
  std::vector<char> zero_points(
      grid.rounding == Rounding::kAffine
          ? tokens * format.packing.zero_point_bytes(blocks)
          : 0);
  const auto floats = [&](std::vector<float>& values) {
    return Strided{reinterpret_cast<char*>(values.data()), 4 * channels, 4};
  };
  Rows rows{
      .count = tokens,
      .in = floats(ones),
      .codes = {codes.data(), row_bytes, 1},
      .scales = {scales.data(), scale_bytes, tokens * scale_bytes},
      .zero_points = {zero_points.data(), 1, tokens}};
  EXPECT_TRUE(transcode(format, rows));
  rows.out = floats(out);
  rows.in = {};
  transcode(format, rows);
  const auto is_one = [](float value) { return std::abs(value - 1) < 1e-3; };
  EXPECT_TRUE(std::ranges::all_of(out, is_one));

  const Run run{tokens, codes.data(), rows.scales, rows.zero_points};
  const Head head{format, true, 0, {&run, 1}, {}, {}, {}, {}, {}};
  const std::vector<uint8_t> mask(tokens, 1);
  std::vector<float> mean(channels);
  Query query{ones.data(), tokens, mask.data(), mean.data(), 0, 0};
  attend({head, head, {&query, 1}, 0.01f, true, 0, tokens});
  EXPECT_TRUE(std::ranges::all_of(mean, is_one));

  const auto product = [&](Part part, int64_t terms, int64_t results) {
    std::vector<float> sums(results);
    const std::vector<float> factors(terms, 1);
    Query row{factors.data(), tokens, nullptr, sums.data(), 0, 0};
    const float scale = 1 / static_cast<float>(terms);
    attend({head, head, {&row, 1}, scale, false, 0, tokens, part});
    return sums;
  };
  EXPECT_TRUE(
      std::ranges::all_of(product(Part::kScores, channels, tokens), is_one));
  EXPECT_TRUE(
      std::ranges::all_of(product(Part::kMix, tokens, channels), is_one));
}

TEST(Kernels, StayWithinTheirCodes) {
  using enum Rounding;
  const auto mx = [](Format format) {
    Grid grid = Grid::of(describe(format));
    grid.scale_format = ScaleFormat::kE8M0;
    return std::pair(grid, grid.format.bits());
  };
  const auto gaussian = [](int bits) {
    const Levels& levels = kGaussianLevels[bits - 2];
    const float top = levels.points[levels.count - 1];
    Grid grid{kLevels, ScaleFormat::kFloat32, -top, top};
    grid.levels = &levels;
    return std::pair(grid, bits);
  };
  const std::pair<Grid, int> grids[] = {
      gaussian(2),
      gaussian(3),
      {{kInteger, ScaleFormat::kFloat32, -128, 127}, 8},
      {{kSteps, ScaleFormat::kFloat16, -8, 7, {}, true}, 4},
      {{kAffine, ScaleFormat::kFloat32, 0, 7}, 3},
      mx(Format::kE2M1),
      mx(Format::kE3M2),
      mx(Format::kE4M3)};
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    hwy::SetSupportedTargetsForTest(rest & -rest);
    for (const auto& [grid, bits] : grids) {
      for (const auto& [channels, block] :
           {std::pair(1, 1), {5, 2}, {64, 32}, {80, 24}}) {
        for (const int64_t tokens : {1, 8, 35}) {
          SCOPED_TRACE(
              testing::Message() << bits << " " << channels << " " << tokens);
          check_codes(grid, bits, channels, block, tokens);
        }
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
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
