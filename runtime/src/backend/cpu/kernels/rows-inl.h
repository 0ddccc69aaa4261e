// The whole codec on rows that stay in the first-level cache between its
// steps.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_ROWS_INL_H
#undef ATTNQUANT_ROWS_INL_H
#else
#define ATTNQUANT_ROWS_INL_H
#endif

#include "backend/cpu/kernels/codes-inl.h"
#include "backend/cpu/kernels/hadamard-inl.h"
#include "backend/cpu/kernels/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

class RowCodec {
 public:
  explicit RowCodec(const RowFormat& format)
      : format_(format),
        grid_(format.grid),
        stride_(format.packing.padded(format.channels)) {}

  bool run(const Rows& rows) {
    in_batches(rows, [&] {
      if (rows.in.data) {
        load_rotated();
        shift(-1);
      } else {
        unpack();
      }
      if (!rows.out.data) {
        round<Way::kToGrid>();
        return pack();
      }
      rows.in.data ? round<Way::kBoth>() : round<Way::kFromGrid>();
      if (rounds_into_output()) {
        return;
      }
      if (rows.bias.data || format_.rotates_back) {
        narrow();
      }
      shift(+1);
      if (format_.rotates_back && rotates_in_passing()) {
        rotate_rows(scratch(), from_first(rows.out), count_, format_.channels);
      } else {
        rotate_if(format_.rotates_back);
        balance</*kUndoes=*/true>();
        store();
      }
    });
    return all_numbers_;
  }

  void rotate_only(const Rows& rows) {
    rows_ = &rows;
    if (rotates_in_passing()) {
      return rotate_rows(rows.in, rows.out, rows.count, format_.channels);
    }
    in_batches(rows, [&] {
      load_rotated();
      store();
    });
  }

 private:
  static constexpr int64_t kCapacity = 2 * kMaxChannels;

  template <typename Action>
  HWY_INLINE void in_batches(const Rows& rows, const Action& action) {
    const int64_t at_once = std::min(kCapacity / stride_, kMaxRowsAtOnce);
    rows_ = &rows;
    for (first_ = 0; first_ < rows.count; first_ += at_once) {
      count_ = std::min(at_once, rows.count - first_);
      // What lies between and after the rows goes through some steps too.
      const int64_t clean = stride_ == format_.channels ? size() : 0;
      std::fill(values_ + clean, values_ + size() + kHadamardStep, 0.0f);
      action();
    }
  }

  int64_t size() const {
    return count_ * stride_;
  }

  /// Whether rounding is the last step, and can do the storing.
  bool rounds_into_output() const {
    return rows_->out.data && format_.dtype == Dtype::kFloat32 &&
           !rows_->bias.data && !format_.rotates_back &&
           stride_ == format_.channels &&
           rows_->out.row_stride == stride_ * bytes_of(Dtype::kFloat32);
  }

  Tile tile(int64_t offset, int64_t rows, int64_t columns, int64_t stride) {
    float* out = rounds_into_output() ? rows_->out.at<float>(first_) : values_;
    return {
        Dtype::kFloat32,
        values_ + offset,
        out + offset,
        rows,
        columns,
        stride,
        stride,
        0,
        1,
        false};
  }

  /// The rows of this batch, against a static table.
  Tile tile(const Strided& table) {
    Tile all = tile(0, count_, format_.channels, stride_);
    all.table_stride = table.row_stride / bytes_of(Dtype::kFloat32);
    all.per_column = table.column_stride != 0;
    return all;
  }

  HWY_NOINLINE void load() {
    with_storage(format_.dtype, [&]<typename Storage>(Storage) HWY_ATTR {
      const Strided in = rows_->in;
      const int64_t channels = format_.channels;
      for (int64_t row = 0; row < count_; ++row) {
        widen_row<Storage>(
            in.at<char>(first_ + row), channels, values_ + row * stride_);
      }
    });
  }

  HWY_NOINLINE void store() {
    with_storage(format_.dtype, [&]<typename Storage>(Storage) HWY_ATTR {
      const Strided out = rows_->out;
      const int64_t channels = format_.channels;
      for (int64_t row = 0; row < count_; ++row) {
        narrow_row<Storage>(
            values_ + row * stride_, channels, out.at<char>(first_ + row));
      }
    });
  }

  HWY_NOINLINE void narrow() {
    if (!format_.narrows) {
      return;
    }
    with_storage(format_.dtype, [&]<typename Storage>(Storage) HWY_ATTR {
      for (int64_t i = 0, end = size(); i < end; i += kStep) {
        typename Storage::Element elements[kStep];
        Storage::store(Float32::load(values_ + i), elements);
        Float32::store(Storage::load(elements), values_ + i);
      }
    });
  }

  Strided scratch() {
    return {
        reinterpret_cast<char*>(values_), stride_ * bytes_of(Dtype::kFloat32)};
  }
  Strided from_first(const Strided& rows) const {
    return {rows.at<char>(first_), rows.row_stride};
  }

  /// Whether the rotation can do the loading or storing, which hides its cost.
  bool rotates_in_passing() const {
    return format_.rotation > 0 && format_.dtype == Dtype::kFloat32 &&
           format_.channels % kHadamardStep == 0 && !rows_->balance.data;
  }

  HWY_NOINLINE void rotate_rows(
      const Strided from,
      const Strided to,
      int64_t rows,
      int64_t length) const {
    const int64_t size = format_.rotation;
    const Floats scale = splat(rotation_scale(size));
    for (int64_t row = 0; row < rows; ++row) {
      rotate_runs(from.at<float>(row), to.at<float>(row), length, size, scale);
    }
  }

  void rotate_if(bool is_wanted) {
    if (is_wanted) {
      rotate_rows(scratch(), scratch(), 1, size());
      narrow();
    }
  }

  void load_rotated() {
    if (rotates_in_passing()) {
      rotate_rows(from_first(rows_->in), scratch(), count_, format_.channels);
    } else {
      load();
      balance</*kUndoes=*/false>();
      rotate_if(format_.rotation > 0);
    }
  }

  template <bool kUndoes>
  HWY_NOINLINE void balance() {
    if (const Strided& table = rows_->balance; table.data) {
      transform<Float32>(
          tile(table), BalanceOp<kUndoes>{table.at<float>(first_)});
    }
  }

  void shift(float sign) {
    if (const Strided& bias = rows_->bias; bias.data) {
      shift_tile<Float32>(tile(bias), bias.at<float>(first_), sign);
      narrow();
    }
  }

  /// Where the groups of a tile lie among the rows and their blocks.
  struct Place {
    int64_t row;
    int64_t block;
    /// Those of a row that follow each other in the tile.
    int64_t blocks;

    template <typename Action>
    HWY_INLINE void visit(int64_t groups, const Action& action) const {
      for (int64_t i = 0, r = row; i < groups; ++r) {
        for (int64_t b = block; b < block + blocks; ++b) {
          action(i++, r, b);
        }
      }
    }
  };

  template <Way kWay>
  void round() {
    const Rows& rows = *rows_;
    const int64_t block = format_.block;
    if (block == 0) {
      const Strided& zero =
          rows.zero_point.data ? rows.zero_point : rows.from_grid;
      const Strided& to = rows.to_grid.data ? rows.to_grid : rows.from_grid;
      return quantize_tile<Float32, kWay>(
          tile(rows.from_grid),
          grid_,
          {to.at<float>(first_),
           rows.from_grid.at<float>(first_),
           zero.at<float>(first_)});
    }
    const int64_t blocks = (format_.channels + block - 1) / block;
    if (blocks * block == format_.channels && format_.channels == stride_ &&
        blocks <= kMaxRowsAtOnce) {
      const int64_t at_once = kMaxRowsAtOnce / blocks;
      for (int64_t row = 0; row < count_; row += at_once) {
        const int64_t groups = std::min(at_once, count_ - row) * blocks;
        round_groups<kWay>(
            tile(row * stride_, groups, block, block),
            {first_ + row, 0, blocks});
      }
      return;
    }
    for (int64_t b = 0; b < blocks; ++b) {
      const int64_t columns = std::min(block, format_.channels - b * block);
      round_groups<kWay>(
          tile(b * block, count_, columns, stride_), {first_, b, 1});
    }
  }

  template <Way kWay>
  void round_groups(const Tile& groups, const Place& place) {
    RowScales scales;
    if constexpr (kWay == Way::kFromGrid) {
      read(groups.rows, place, scales);
    } else {
      scales.measure<Float32>(groups, grid_, format_.tensor_scale);
    }
    if constexpr (kWay == Way::kToGrid) {
      write(groups.rows, place, scales);
    }
    quantize_tile<Float32, kWay>(groups, grid_, scales.tables());
  }

  template <typename Action>
  HWY_INLINE void with_scale_bits(const Action& action) const {
    switch (describe(grid_.scale_format).bytes) {
      case 1:
        return action.template operator()<uint8_t>();
      case 2:
        return action.template operator()<uint16_t>();
      default:
        return action.template operator()<uint32_t>();
    }
  }

  HWY_NOINLINE void write(
      int64_t groups, const Place& place, const RowScales& scales) {
    int32_t codes[kMaxRowsAtOnce];
    for (int64_t i = 0; i < groups; i += kLanes) {
      const Floats stored = hn::LoadU(kF, scales.stored + i);
      hn::StoreU(scale_code(grid_.scale_format, stored), kI, codes + i);
    }
    with_scale_bits([&]<typename Bits>() {
      place.visit(
          groups,
          [&, to = rows_->scales](int64_t i, int64_t row, int64_t block) {
            *to.at<Bits>(row, block) = static_cast<Bits>(codes[i]);
          });
    });
    if (grid_.rounding != Rounding::kAffine) {
      return;
    }
    // This rounding gives NaN a code, but not a scale.
    place.visit(groups, [&](int64_t i, int64_t row, int64_t block) {
      const bool is_number =
          std::isfinite(scales.stored[i] + scales.zero_point[i]);
      all_numbers_ &= is_number;
      if (rows_->zero_points.data) {
        write_zero_point(
            rows_->zero_points,
            format_.packing.zero_point_bits,
            row,
            block,
            is_number ? static_cast<int>(scales.zero_point[i]) : 0);
      }
    });
  }

  HWY_NOINLINE void read(
      int64_t groups, const Place& place, RowScales& scales) const {
    HWY_ALIGN uint8_t stored[sizeof(float) * kMaxRowsAtOnce] = {};
    with_scale_bits([&]<typename Bits>() {
      place.visit(
          groups,
          [&, from = rows_->scales](int64_t i, int64_t row, int64_t block) {
            std::memcpy(
                stored + i * sizeof(Bits),
                from.at<Bits>(row, block),
                sizeof(Bits));
          });
    });
    read_scales(grid_, format_.tensor_scale, stored, groups, scales.from_grid);
    if (const Strided zeros = rows_->zero_points; zeros.data) {
      place.visit(groups, [&](int64_t i, int64_t row, int64_t block) {
        scales.zero_point[i] = read_zero_point(zeros, format_, row, block);
      });
    } else if (grid_.rounding == Rounding::kAffine) {
      std::fill_n(scales.zero_point, groups, grid_.middle);
    }
  }

  HWY_NOINLINE void pack() {
    const hn::Rebind<uint8_t, FloatTag> code_tag;
    const int bits = format_.packing.bits;
    const NumberFormat number = grid_.format;
    const Levels* const levels = grid_.levels;
    auto is_nan = hn::FirstN(kF, 0);
    for (int64_t i = 0, end = size(); i < end; i += kLanes) {
      const Floats point = hn::Load(kF, values_ + i);
      is_nan = hn::Or(is_nan, hn::IsNaN(point));
      const Ints code = number.is_float() ? float_code(number, point)
                        : levels          ? level_code(*levels, point)
                                          : hn::NearestInt(point);
      hn::StoreU(
          hn::DemoteTo(code_tag, hn::And(code, splat_bits((1 << bits) - 1))),
          code_tag,
          bytes_ + i);
    }
    all_numbers_ &= hn::AllFalse(kF, is_nan);
    if (bits < 8) {
      pack_codes(bytes_, size(), bits, packed_);
    }
    const int64_t length = format_.packing.row_bytes(format_.channels);
    for (int64_t row = 0; row < count_; ++row) {
      std::memcpy(
          rows_->codes.at<char>(first_ + row),
          (bits < 8 ? packed_ : bytes_) + row * length,
          length);
    }
  }

  HWY_NOINLINE void unpack() {
    const int64_t length = format_.packing.row_bytes(format_.channels);
    const auto* codes = rows_->codes.at<uint8_t>(first_);
    if (rows_->codes.row_stride != length) {
      for (int64_t row = 0; row < count_; ++row) {
        std::memcpy(
            packed_ + row * length,
            rows_->codes.at<char>(first_ + row),
            length);
      }
      codes = packed_;
    }
    if (format_.packing.bits < 8 || size() % kCodeSlack != 0) {
      Unpacker(grid_, format_.packing.bits).run(codes, size(), bytes_);
      codes = bytes_;
    }
    if (grid_.format.is_float()) {
      float_points(grid_.format, codes, size(), values_);
    } else {
      integer_points(grid_.lo < 0, codes, size(), values_);
    }
  }

  const RowFormat& format_;
  const Grid& grid_;
  /// Between the rows of `values_`.
  const int64_t stride_;
  const Rows* rows_ = nullptr;
  int64_t first_ = 0;
  int64_t count_ = 0;
  bool all_numbers_ = true;
  HWY_ALIGN float values_[kCapacity + kCodeSlack];
  HWY_ALIGN uint8_t bytes_[kCapacity + kCodeSlack];
  HWY_ALIGN uint8_t packed_[kCapacity + kCodeSlack];
};

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
