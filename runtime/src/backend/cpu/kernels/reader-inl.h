// Walks a cached head, and brings each tile into a form that the products read.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_READER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_READER_INL_H
#undef ATTNQUANT_READER_INL_H
#else
#define ATTNQUANT_READER_INL_H
#endif

#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/codes-inl.h"
#include "backend/cpu/kernels/hadamard-inl.h"
#include "backend/cpu/kernels/products-inl.h"

#include <cmath>
#include <memory_resource>
#include <optional>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE::wide {

using Arena = std::pmr::monotonic_buffer_resource;

template <typename T>
T* take(Arena& arena, int64_t count) {
  return static_cast<T*>(arena.allocate(count * sizeof(T), sizeof(Vector)));
}

template <typename T>
T* take_zeros(Arena& arena, int64_t count) {
  return static_cast<T*>(
      std::memset(take<T>(arena, count), 0, count * sizeof(T)));
}

/// A value is (number * unit + centre - zero point) * step + bias, where the
/// number is what the products read: an int8, or a float.
///
/// Each block of channels is a slice. Queries and sums give every slice `width`
/// entries, of which those past its channels mean nothing.
class Reader {
 public:
  Reader(const Head& head, int64_t first_token, Arena& arena)
      : head(head),
        channels(head.format.channels),
        block(head.format.block > 0 ? head.format.block : channels),
        slices((channels + block - 1) / block),
        width(round_up(block, kChannels)),
        room(round_up(channels, kChannels)),
        grid_(head.format.grid),
        run_(head.runs.data()),
        offset_(first_token),
        exact_(
            std::ranges::lower_bound(
                head.exact, first_token, {}, &ExactRow::token)),
        unpacker_(grid_, head.format.packing.bits) {
    choose_products();
    const int64_t padded = head.format.packing.padded(channels);
    stride_ = padded * products.element_bytes;
    row_bytes_ =
        head.has_codes ? head.format.packing.row_bytes(channels) : stride_;
    ahead_stride_ = 2 * row_bytes_ / (room / kChannels);
    // Floats wait for memory, and gain from tiles that fit the first-level
    // cache. Codes gain more from sharing each tile's fixed cost.
    const int64_t tile_bytes = head.has_codes ? 16384 : 8192;
    tile = std::clamp(
        tile_bytes / stride_ / kChannels * kChannels, kChannels, kMaxTile);
    staged_ = take<char>(arena, tile * stride_ + kSlack);
    if (head.has_codes && !is_integer) {
      bytes_ = take<uint8_t>(arena, tile * padded + kSlack);
    }
    if (head.format.block > 0) {
      steps = take<float>(arena, slices * kMaxTile + kCodeSlack);
      if (head.runs.front().zero_points.data || grid_.middle != centre) {
        offsets = take_zeros<float>(arena, slices * kMaxTile);
      }
    }
    if (!head.exact.empty()) {
      exact_values_ = take<float>(
          arena, round_up(std::min(std::ssize(head.exact), tile), 4) * room);
      if (head.exact_bits % 8 != 0) {
        exact_unpacker_.emplace(Grid{.lo = -1}, head.exact_bits);
        exact_codes_ = take<uint8_t>(arena, room + kSlack);
      }
    }
  }

  /// How many tokens the next tile can have.
  int64_t adjacent() {
    for (; offset_ >= run_->tokens; ++run_) {
      offset_ -= run_->tokens;
    }
    return run_->tokens - offset_;
  }

  HWY_NOINLINE void load(int64_t first_token, int64_t tokens) {
    tokens_ = tokens;
    load_rows(run_->rows + offset_ * row_bytes_);
    if (steps) {
      load_scales();
    }
    load_exact(first_token + tokens);
    offset_ += tokens;
    const bool is_last = offset_ == run_->tokens && run_ != &head.runs.back();
    ahead_ = is_last ? run_[1].rows : run_->rows + offset_ * row_bytes_;
    for (int64_t b = 0; steps && b < slices; ++b) {
      const Strided& scales = run_[is_last].scales;
      for (int64_t i = 0; i < tile * scales.row_stride; i += kLine) {
        hwy::Prefetch(scales.at<char>(is_last ? 0 : offset_, b) + i);
      }
    }
  }

  Slice slice(int64_t b) const {
    const int64_t first = b * block;
    return {
        rows_ + first * products.element_bytes,
        stride_,
        tokens_,
        round_up(std::min(block, channels - first), kChannels) / kChannels,
        ahead_ + first / kChannels * (tokens_ / 2) * ahead_stride_,
        ahead_stride_};
  }

  /// The exact rows among the tile's tokens.
  std::span<const ExactRow> exact_rows() const {
    return {exact_ - exact_count_, exact_};
  }
  /// Their values, as float32.
  Slice exact_slice() const {
    const auto* rows = reinterpret_cast<const char*>(exact_values_);
    return {
        rows,
        room * bytes_of(Dtype::kFloat32),
        exact_count_,
        room / kChannels,
        rows,
        0};
  }

  /// Of the tile's dynamic ones, or 1.
  float largest_step() const {
    float result = steps ? 0 : 1;
    for (int64_t b = 0; steps && b < slices; ++b) {
      result = std::max(result, magnitude(steps + b * kMaxTile, tokens_));
    }
    return result;
  }

  /// For each channel, value = number * factor + shift, before dynamic scales.
  HWY_NOINLINE void static_map(float* factors, float* shifts) const {
    const auto entry = [](const Strided& table, int64_t c, float otherwise) {
      return table.data ? *table.at<float>(0, c) : otherwise;
    };
    const bool varies = head.from_grid.column_stride != 0;
    for (int64_t c = 0; c < (varies ? channels : 1); ++c) {
      const float step = as_step(entry(head.from_grid, c, 1));
      factors[c] = step * unit_;
      shifts[c] = head.from_grid.data
                      ? (centre - entry(head.zero_point, c, 0)) * step
                      : 0;
    }
    if (!varies) {
      const Vector factor = all(factors[0]);
      const Vector shift = all(shifts[0]);
      for (int64_t c = 0; c < channels; c += kWidth) {
        hn::Store(factor, kWide, factors + c);
        hn::Store(shift, kWide, shifts + c);
      }
    }
    if (const Strided bias = head.bias; bias.column_stride == sizeof(float)) {
      std::transform(
          shifts, shifts + channels, bias.at<float>(0), shifts, std::plus());
    } else if (bias.data) {
      for (int64_t c = 0; c < channels; ++c) {
        shifts[c] += *bias.at<float>(0, c);
      }
    }
  }

  /// Brings a query to the basis of the codes.
  HWY_INLINE void to_codes(float* row) const {
    unbalance(row);
    rotate(row);
  }
  /// Brings a sum of rows back to that of the model.
  HWY_INLINE void to_model(float* row) const {
    rotate(row);
    unbalance(row);
  }

  /// The largest magnitude of a number.
  float reach() const {
    return std::max(grid_.hi - centre, centre - grid_.lo) / unit_;
  }

  const Head& head;
  const int64_t channels;
  const int64_t block;
  const int64_t slices;
  const int64_t width;
  /// For all the channels, without slices.
  const int64_t room;
  /// The most tokens to load at once.
  int64_t tile = 0;
  Products products = {};
  bool is_integer = false;
  float centre = 0;
  /// Dynamic ones, as [slice, kMaxTile]: the step, and the step times
  /// (centre - zero point). Null if there are none.
  float* steps = nullptr;
  float* offsets = nullptr;

 private:
  /// Holds what unpacking writes, and the products read, past the last row.
  static constexpr int64_t kSlack = 2 * kCodeSlack + kChannels * sizeof(float);

  HWY_NOINLINE void rotate(float* row) const {
    if (head.format.rotates_back) {
      rotate_runs(
          row, row, channels, head.format.rotation, splat(rotation_scale_));
    }
  }

  void unbalance(float* row) const {
    if (head.balance.data) {
      std::transform(
          row, row + channels, head.balance.at<float>(0), row, std::divides());
    }
  }

  void choose_products() {
    const NumberFormat& format = grid_.format;
    is_integer = head.has_codes && (!format.is_float() || format.bits() == 4);
    if (is_integer) {
      products = Products::of<IntegerRows>();
      centre = grid_.lo >= 0 && head.format.packing.bits == 8 ? 128 : 0;
      if (format.is_float()) {
        use_whole_numbers(format);
      }
    } else if (head.has_codes || head.format.dtype == Dtype::kFloat16) {
      products = Products::of<FloatRows<hwy::float16_t>>();
      unit_ = head.has_codes ? half_factor(format) : 1;
    } else {
      products = head.format.dtype == Dtype::kFloat32
                     ? kFloatProducts
                     : Products::of<FloatRows<hwy::bfloat16_t>>();
    }
  }

  /// The points of a float of four bits are small multiples of the least one.
  void use_whole_numbers(const NumberFormat& format) {
    const int m = format.mantissa_bits;
    unit_ = format.min_normal() / static_cast<float>(1 << m);
    for (int code = 0; code < 8; ++code) {
      const int exponent = code >> m;
      const int number =
          exponent == 0 ? code : ((1 << m) + code % (1 << m)) << (exponent - 1);
      unpacker_.numbers[code] = static_cast<uint8_t>(number);
      unpacker_.numbers[code + 8] = static_cast<uint8_t>(-number);
    }
  }

  float as_step(float from_grid) const {
    return grid_.rounding == Rounding::kInteger ? 1 / from_grid : from_grid;
  }

  void load_rows(const char* stored) {
    const int bits = head.format.packing.bits;
    const bool is_plain =
        !head.has_codes || (is_integer && bits == 8 && centre == 0);
    if (is_plain && tokens_ % 4 == 0 && channels % kChannels == 0 &&
        block % kChannels == 0) {
      rows_ = stored;
      return;
    }
    rows_ = staged_;
    const auto* codes = reinterpret_cast<const uint8_t*>(stored);
    auto* out = reinterpret_cast<uint8_t*>(staged_);
    const int64_t count = tokens_ * stride_ / products.element_bytes;
    if (is_plain) {
      std::memcpy(out, stored, tokens_ * stride_);
    } else if (centre != 0) {
      std::transform(
          codes, codes + count, out, [](uint8_t code) { return code ^ 0x80; });
    } else if (is_integer) {
      unpacker_.run(codes, count, out);
    } else {
      if (bits < 8 || count % kChannels != 0) {
        unpacker_.run(codes, count, bytes_);
        codes = bytes_;
      }
      codes_to_halves<false>(
          grid_.format, codes, count, reinterpret_cast<uint16_t*>(out));
    }
    // Past the rows, a float must not be NaN.
    std::memset(
        out + tokens_ * stride_,
        0,
        (round_up(tokens_, 4) - tokens_) * stride_ + kChannels * sizeof(float));
  }

  void load_scales() {
    const int64_t padded = round_up(tokens_, kChannels);
    HWY_ALIGN uint8_t whole_vectors[kMaxTile * sizeof(float)];
    for (int64_t b = 0; b < slices; ++b) {
      const uint8_t* stored = run_->scales.at<uint8_t>(offset_, b);
      if (tokens_ != padded) {
        std::memcpy(whole_vectors, stored, tokens_ * run_->scales.row_stride);
        stored = whole_vectors;
      }
      float* step = steps + b * kMaxTile;
      read_scales(grid_, head.format.tensor_scale, stored, tokens_, step);
      for (int64_t i = 0; grid_.rounding == Rounding::kInteger && i < padded;
           i += kWidth) {
        hn::Store(hn::Div(all(1), hn::Load(kWide, step + i)), kWide, step + i);
      }
      std::fill(step + tokens_, step + padded, 0.0f);
      if (!offsets) {
        continue;
      }
      float* offset = offsets + b * kMaxTile;
      const Strided zero_points = run_->zero_points;
      for (int64_t t = 0; t < tokens_; ++t) {
        offset[t] =
            zero_points.data
                ? read_zero_point(zero_points, head.format, offset_ + t, b)
                : grid_.middle;
      }
      for (int64_t i = 0; i < padded; i += kWidth) {
        const Vector distance =
            hn::Sub(all(centre), hn::Load(kWide, offset + i));
        hn::Store(
            hn::Mul(distance, hn::Load(kWide, step + i)), kWide, offset + i);
      }
    }
  }

  HWY_INLINE void widen_codes(const char* row, int64_t count, float* to) const {
    const hn::Rebind<int8_t, decltype(kWide)> tag;
    const auto* codes = reinterpret_cast<const int8_t*>(row + kExactScaleBytes);
    if (exact_unpacker_) {
      exact_unpacker_->run(
          reinterpret_cast<const uint8_t*>(codes),
          Packing{head.exact_bits}.padded(count),
          exact_codes_);
      codes = reinterpret_cast<const int8_t*>(exact_codes_);
    }
    float scale = 0;
    std::memcpy(&scale, row, sizeof(scale));
    const float step = 1 / scale;
    int64_t i = 0;
    for (; i + kWidth <= count; i += kWidth) {
      const Sums numbers = hn::PromoteTo(kSums, hn::LoadU(tag, codes + i));
      hn::Store(hn::Mul(as_floats(numbers), all(step)), kWide, to + i);
    }
    for (; i < count; ++i) {
      to[i] = static_cast<float>(codes[i]) * step;
    }
  }

  void load_exact(int64_t end_token) {
    const auto first = std::exchange(
        exact_,
        std::ranges::lower_bound(
            exact_, head.exact.end(), end_token, {}, &ExactRow::token));
    exact_count_ = exact_ - first;
    with_storage(head.format.dtype, [&]<typename Storage>(Storage) HWY_ATTR {
      const int64_t count = channels;
      const int64_t stride = room;
      float* to = exact_values_;
      for (const ExactRow& row : exact_rows()) {
        hn::Store(all(0), kWide, to + stride - kChannels);
        hn::Store(all(0), kWide, to + stride - kWidth);
        if (head.exact_bits > 0) {
          widen_codes(row.values, count, to);
        } else {
          widen_row<Storage>(row.values, count, to);
        }
        to += stride;
      }
    });
    std::fill(
        exact_values_ + exact_count_ * room,
        exact_values_ + round_up(exact_count_, 4) * room,
        0.0f);
  }

  const Grid& grid_;
  const Run* run_;
  /// Of the next tile, within the run.
  int64_t offset_;
  std::span<const ExactRow>::iterator exact_;
  int64_t exact_count_ = 0;
  float* exact_values_ = nullptr;
  /// For exact codes that are narrower than a byte, one row at a time.
  std::optional<Unpacker> exact_unpacker_;
  uint8_t* exact_codes_ = nullptr;
  Unpacker unpacker_;
  float unit_ = 1;
  const float rotation_scale_ =
      rotation_scale(std::max<int64_t>(head.format.rotation, 1));
  /// Of a row as it is stored, and as the products read it.
  int64_t row_bytes_ = 0;
  int64_t stride_ = 0;
  char* staged_ = nullptr;
  uint8_t* bytes_ = nullptr;
  const char* rows_ = nullptr;
  int64_t tokens_ = 0;
  const char* ahead_ = nullptr;
  int64_t ahead_stride_ = 0;
};

} // namespace attnquant::detail::kernels::HWY_NAMESPACE::wide
HWY_AFTER_NAMESPACE();

#endif
