// The online softmax between the two products.
#include "backend/cpu/kernels/attention.h"

#include "backend/cpu/kernels/targets.h"

#include <limits>
#include <utility>

// Each further target would add compile time, and no wider vector.
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSE4 | ATTNQUANT_UNUSED_TARGETS)

// This inline function of Highway's depends on the targets. Where it is not
// inlined, the linker must not take it for the one of kernels.cpp.
#define GetIndex GetIndexOfAttention

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/cpu/kernels/reader-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE::wide {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr float kMaxWord = 32767;

/// For x <= 0, within 4e-6. It is 0 below -87.6, and keeps NaN.
HWY_INLINE Vector exp_of(Vector x) {
  const Vector floor = all(-127);
  Vector power = hn::Mul(x, all(1.44269504f));
  power = hn::IfThenElse(hn::Lt(power, floor), floor, power);
  // The low bits of this sum are the biased exponent.
  const Vector anchor = all(0x1.8p23f + 127);
  const Vector rounded = hn::Add(power, anchor);
  const Vector r = hn::Sub(power, hn::Sub(rounded, anchor));
  Vector y = hn::MulAdd(all(9.5701e-3f), r, all(5.59179e-2f));
  y = hn::MulAdd(y, r, all(0.2402474f));
  y = hn::MulAdd(y, r, all(0.6931218f));
  y = hn::MulAdd(y, r, all(0.9999993f));
  return hn::Mul(
      y, hn::BitCast(kWide, hn::ShiftLeft<23>(hn::BitCast(kSums, rounded))));
}

// These take aligned arrays, and work up to a whole vector.

/// This one works up to a whole kChannels.
HWY_INLINE float dot(const float* a, const float* b, int64_t count) {
  Vector low = all(0);
  Vector high = all(0);
  for (int64_t i = 0; i < count; i += kChannels) {
    low = hn::MulAdd(hn::Load(kWide, a + i), hn::Load(kWide, b + i), low);
    high = hn::MulAdd(
        hn::Load(kWide, a + i + kWidth), hn::Load(kWide, b + i + kWidth), high);
  }
  return sum(hn::Add(low, high));
}

/// Writes one query of [step, query, kChannels].
HWY_INLINE void deal_out(
    const float* row, float factor, int64_t count, int64_t queries, float* to) {
  for (int64_t i = 0; i < count; i += kChannels, to += queries * kChannels) {
    for (const int64_t half : {int64_t{0}, kWidth}) {
      hn::Store(
          hn::Mul(hn::Load(kWide, row + i + half), all(factor)),
          kWide,
          to + half);
    }
  }
}

HWY_INLINE void add_scaled(
    const float* from, float factor, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kWidth) {
    hn::Store(
        hn::MulAdd(
            hn::Load(kWide, from + i), all(factor), hn::Load(kWide, to + i)),
        kWide,
        to + i);
  }
}

HWY_INLINE void multiply(float* values, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kWidth) {
    hn::Store(
        hn::Mul(hn::Load(kWide, values + i), all(factor)), kWide, values + i);
  }
}

/// The step that spreads values of this size over 16 bits.
HWY_INLINE float word_step(float size, float max_word = kMaxWord) {
  return std::max(size, 1e-30f) / max_word;
}

/// Rounds kChannels values to multiples of 1 / `inverse_step`. With kRest, it
/// rounds what that leaves, at a step that is kMaxWord times smaller.
template <bool kRest>
HWY_INLINE void store_words(
    const float* values, Vector inverse_step, int16_t* to) {
  const auto rounded = [&](const float* from) HWY_ATTR {
    // Next to this anchor, a float's low bits are the nearest integer.
    const Vector anchor = all(0x1.8p23f);
    const Vector x = hn::Load(kWide, from);
    Vector shifted = hn::Add(hn::Mul(x, inverse_step), anchor);
    if constexpr (kRest) {
      const Vector rest =
          hn::Sub(hn::Mul(x, inverse_step), hn::Sub(shifted, anchor));
      shifted = hn::MulAdd(rest, all(kMaxWord), anchor);
    }
    return hn::BitCast(kWords, shifted);
  };
  hn::Store(
      hn::ConcatEven(kWords, rounded(values + kWidth), rounded(values)),
      kWords,
      to);
}

/// Rounding to 16 bits leaves 0.29 steps of each factor, and a typical code is
/// 0.4 of the largest. This is the error of a sum of `count` products.
HWY_INLINE float rounding_error(const Reader& reader, int64_t count) {
  return 0.29f * 0.4f * reader.reach() * std::sqrt(static_cast<float>(count));
}

// Beyond these errors, a product is repeated on what the rounding left.
constexpr float kScoreTolerance = 4e-4f;
/// As a share of the largest channel, which is some 2.5 typical ones.
constexpr float kSumTolerance = 1.2e-4f;

/// Of integer rows. The sums past `count` are of other slices' codes.
HWY_INLINE float largest_sum(const float* sums, int64_t count) {
  Vector top = all(0);
  for (; count > 0; sums += kChannels) {
    Vector numbers[] = {hn::Load(kWide, sums), hn::Load(kWide, sums + kWidth)};
    IntegerRows::sort_channels(numbers);
    for (const Vector number : numbers) {
      const auto is_own =
          hn::FirstN(kWide, std::clamp<int64_t>(count, 0, kWidth));
      top = hn::Max(top, hn::IfThenElseZero(is_own, hn::Abs(number)));
      count -= kWidth;
    }
  }
  return largest(top);
}

/// What one query keeps for one slice of the values, besides its sums.
struct SliceTotals {
  /// From dynamic zero points.
  float offset;
  float squared_error;
  /// The largest of the sums, when they were last looked at.
  float size;
};

/// The queries that share each load.
struct Group {
  Query* queries;
  int64_t size;
  int64_t visible;
  /// [slice, step, query, kChannels], for the codes.
  float* factors;
  /// The same in 16 bits, and what that leaves. The latter is made on demand.
  int16_t* words;
  int16_t* rests;
  float steps[kMaxGroup];
  /// That of a score, for a key's step of 1.
  float error;
  /// [query, slice], for dynamic zero points.
  float* slice_sums;
  /// [step, query, kChannels], for exact keys. As floats, those lack the shifts
  /// of the codes, which move all other scores alike.
  float* for_exact;
  float exact_shifts[kMaxGroup];

  /// [query, slice, width] of numbers, and [query, slice].
  float* sums;
  SliceTotals* totals;
  /// [query, channel]
  float* exact_sums;
  float exact_weights[kMaxGroup];
};

class Pass {
 public:
  Pass(const Attention& attention, Arena& arena)
      : attention_(attention),
        arena_(arena),
        keys_(attention.keys, attention.first_token, arena),
        values_(attention.values, attention.first_token, arena),
        sums_room_(values_.slices * values_.width) {
    const int64_t room = std::max(keys_.room, values_.room) + kHadamardStep;
    for (float** row : {&factors_, &shifts_, &row_}) {
      *row = take_zeros<float>(arena, room);
    }
  }

  void run() {
    const Part part = attention_.part;
    const int64_t queries = std::ssize(attention_.queries);
    const int64_t count = round_up(queries, kMaxGroup) / kMaxGroup;
    const std::span groups(take_zeros<Group>(arena_, count), count);
    keys_.static_map(factors_, shifts_);
    multiply(factors_, keys_.room, attention_.scale);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = queries * i / count;
      groups[i].queries = &attention_.queries[first];
      groups[i].size = queries * (i + 1) / count - first;
      prepare(groups[i]);
    }
    const int64_t tile = std::min(keys_.tile, values_.tile);
    for (first_ = attention_.first_token; first_ < attention_.end_token;
         first_ += tokens_) {
      tokens_ = std::min(
          {tile,
           attention_.end_token - first_,
           keys_.adjacent(),
           values_.adjacent()});
      padded_ = round_up(tokens_, kChannels);
      if (part != Part::kMix) {
        keys_.load(first_, tokens_);
        key_step_ = keys_.largest_step();
      }
      if (part != Part::kScores) {
        values_.load(first_, tokens_);
      }
      for (Group& group : groups) {
        if (part == Part::kScores) {
          score(group);
          give_scores(group);
        } else if (part == Part::kMix) {
          take_weights(group);
          mix(group);
        } else if (group.visible > first_) {
          score(group);
          weigh(group);
          mix(group);
        }
      }
    }
    if (part == Part::kScores) {
      return;
    }
    values_.static_map(factors_, shifts_);
    for (const Group& group : groups) {
      finish(group);
    }
  }

 private:
  using Table = float[kMaxGroup][kMaxTile];

  HWY_NOINLINE void prepare(Group& group) {
    const int64_t room = group.size * keys_.slices * keys_.width;
    group.factors = take<float>(arena_, room);
    group.words = take<int16_t>(arena_, room);
    group.slice_sums = take<float>(arena_, group.size * keys_.slices);
    if (!attention_.keys.exact.empty()) {
      group.for_exact = take<float>(arena_, group.size * keys_.room);
    }
    group.sums = take_zeros<float>(arena_, group.size * sums_room_);
    group.totals = take_zeros<SliceTotals>(arena_, group.size * values_.slices);
    if (!attention_.values.exact.empty()) {
      group.exact_sums = take_zeros<float>(arena_, group.size * values_.room);
    }
    if (attention_.part == Part::kMix) {
      return;
    }
    for (int64_t g = 0; g < group.size; ++g) {
      Query& query = group.queries[g];
      widen_row<Float32>(query.values, keys_.channels, row_);
      const bool keeps_codes = attention_.keys.exact_bits > 0;
      if (keeps_codes) {
        keys_.to_codes(row_);
      }
      if (group.for_exact) {
        deal_out(
            row_,
            attention_.scale,
            keys_.room,
            group.size,
            group.for_exact + g * kChannels);
      }
      if (!keeps_codes) {
        keys_.to_codes(row_);
      }
      group.exact_shifts[g] = dot(row_, shifts_, keys_.room) * attention_.scale;
      group.visible = std::max(group.visible, query.visible);
      query.top = std::numeric_limits<float>::lowest();
      // Zero, unless the query is no number, which its words could not say.
      query.total = group.exact_shifts[g] * 0;
      lay_out(group, g);
    }
    if (keys_.is_integer) {
      round_queries<false>(group, group.words);
    }
  }

  /// Slices `row_` as query g of the group, with the keys' static factors.
  HWY_INLINE void lay_out(Group& group, int64_t g) const {
    // A vector's store might change any member, so loops work on copies.
    const int64_t stride = group.size * kChannels;
    const int64_t width = keys_.width;
    float* to = group.factors + g * kChannels;
    Vector size = all(0);
    for (int64_t b = 0; b < keys_.slices; ++b) {
      const float* row = row_ + b * keys_.block;
      const float* factors = factors_ + b * keys_.block;
      const int64_t count =
          std::min(keys_.block, keys_.channels - b * keys_.block);
      Vector total = all(0);
      for (int64_t i = 0; i < width; i += kChannels, to += stride) {
        const auto factor = [&](int64_t at) HWY_ATTR {
          if (HWY_UNLIKELY(at >= count)) {
            return all(0);
          }
          const Vector v = hn::Mul(
              hn::LoadU(kWide, row + at), hn::LoadU(kWide, factors + at));
          return at + kWidth <= count
                     ? v
                     : hn::IfThenElseZero(hn::FirstN(kWide, count - at), v);
        };
        const Vector low = factor(i);
        const Vector high = factor(i + kWidth);
        hn::Store(low, kWide, to);
        hn::Store(high, kWide, to + kWidth);
        total = hn::Add(total, hn::Add(low, high));
        size = hn::Max(size, hn::Max(hn::Abs(low), hn::Abs(high)));
      }
      if (keys_.offsets) {
        group.slice_sums[g * keys_.slices + b] = sum(total);
      }
    }
    group.steps[g] = 1;
    if (keys_.is_integer) {
      // A slice's sum of products must fit 32 bits.
      const float max_word =
          std::min(kMaxWord, 0x1p24f / static_cast<float>(keys_.width + 1));
      group.steps[g] = word_step(largest(size), max_word);
      group.error = std::max(
          group.error, group.steps[g] * rounding_error(keys_, keys_.channels));
    }
  }

  template <bool kRest>
  HWY_INLINE void round_queries(const Group& group, int16_t* words) const {
    const int64_t room = group.size * keys_.slices * keys_.width;
    const int64_t stride = group.size * kChannels;
    const float* factors = group.factors;
    for (int64_t g = 0; g < group.size; ++g) {
      const Vector inverse = all(1 / group.steps[g]);
      for (int64_t i = g * kChannels; i < room; i += stride) {
        store_words<kRest>(factors + i, inverse, words + i);
      }
    }
  }

  /// Sets or adds to `scores_`, for one slice.
  template <bool kAdds>
  HWY_INLINE void add_dots(const Group& group, int64_t b, float factor) {
    const float* steps = keys_.steps ? keys_.steps + b * kMaxTile : nullptr;
    const bool is_integer = keys_.is_integer;
    const int64_t padded = padded_;
    for (int64_t g = 0; g < group.size; ++g) {
      const Vector query_step = all(group.steps[g] * factor);
      for (int64_t i = 0; i < padded; i += kWidth) {
        Vector v = hn::Load(kWide, dots_[g] + i);
        v = is_integer ? hn::ConvertTo(kWide, hn::BitCast(kSums, v)) : v;
        v = steps ? hn::Mul(v, hn::Load(kWide, steps + i)) : v;
        v = kAdds ? hn::MulAdd(v, query_step, hn::Load(kWide, scores_[g] + i))
                  : hn::Mul(v, query_step);
        hn::Store(v, kWide, scores_[g] + i);
      }
    }
  }

  HWY_NOINLINE void score(Group& group) {
    const bool needs_rests = group.error * key_step_ > kScoreTolerance;
    if (needs_rests && !group.rests) {
      group.rests =
          take<int16_t>(arena_, group.size * keys_.slices * keys_.width);
      round_queries<true>(group, group.rests);
    }
    const auto product = keys_.products.score[group.size - 1];
    for (int64_t b = 0; b < keys_.slices; ++b) {
      const int64_t at = b * keys_.width * group.size;
      product(
          keys_.slice(b),
          keys_.is_integer ? static_cast<void*>(group.words + at)
                           : group.factors + at,
          dots_[0]);
      b == 0 ? add_dots<false>(group, b, 1) : add_dots<true>(group, b, 1);
      if (needs_rests) {
        product(keys_.slice(b), group.rests + at, dots_[0]);
        add_dots<true>(group, b, 1 / kMaxWord);
      }
      for (int64_t g = 0; keys_.offsets && g < group.size; ++g) {
        add_scaled(
            keys_.offsets + b * kMaxTile,
            group.slice_sums[g * keys_.slices + b],
            padded_,
            scores_[g]);
      }
    }
    if (const std::span<const ExactRow> exact = keys_.exact_rows();
        !exact.empty()) {
      kFloatProducts.score[group.size - 1](
          keys_.exact_slice(), group.for_exact, dots_[0]);
      for (int64_t g = 0; g < group.size; ++g) {
        const float shift =
            attention_.keys.exact_bits > 0 ? 0 : group.exact_shifts[g];
        for (int64_t i = 0; i < std::ssize(exact); ++i) {
          scores_[g][exact[i].token - first_] = dots_[g][i] - shift;
        }
      }
    }
  }

  HWY_NOINLINE void give_scores(const Group& group) const {
    for (int64_t g = 0; g < group.size; ++g) {
      const float shift = group.exact_shifts[g];
      std::transform(
          scores_[g],
          scores_[g] + tokens_,
          group.queries[g].output + first_,
          [shift](float score) { return score + shift; });
    }
  }

  HWY_NOINLINE void take_weights(Group& group) {
    const int64_t padded = padded_;
    for (int64_t g = 0; g < group.size; ++g) {
      Query& query = group.queries[g];
      std::copy_n(query.values + first_, tokens_, scores_[g]);
      std::fill(scores_[g] + tokens_, scores_[g] + padded, 0.0f);
      Vector total = all(0);
      for (int64_t i = 0; i < padded; i += kWidth) {
        total = hn::Add(total, hn::Load(kWide, scores_[g] + i));
      }
      query.total += sum(total);
    }
  }

  HWY_INLINE void hide(const Query& query, float* scores) const {
    const int64_t visible =
        std::clamp<int64_t>(query.visible - first_, 0, tokens_);
    if (query.mask && attention_.masks_are_boolean) {
      const uint8_t* mask = static_cast<const uint8_t*>(query.mask) + first_;
      // In most tiles of most masks, all is seen.
      if (std::memchr(mask, 0, visible)) {
        std::transform(
            scores,
            scores + visible,
            mask,
            scores,
            [](float score, uint8_t is_seen) {
              return score + (is_seen ? 0 : kHidden);
            });
      }
    } else if (query.mask) {
      const float* mask = static_cast<const float*>(query.mask) + first_;
      std::transform(scores, scores + visible, mask, scores, std::plus());
    }
    std::fill(scores + visible, scores + padded_, kHidden);
  }

  /// Turns scores into weights.
  HWY_NOINLINE void weigh(Group& group) {
    const int64_t padded = padded_;
    for (int64_t g = 0; g < group.size; ++g) {
      Query& query = group.queries[g];
      hide(query, scores_[g]);
      Vector top = all(kHidden);
      for (int64_t i = 0; i < padded; i += kChannels) {
        top = hn::Max(
            top,
            hn::Max(
                hn::Load(kWide, scores_[g] + i),
                hn::Load(kWide, scores_[g] + i + kWidth)));
      }
      if (!hn::AllFalse(kWide, hn::Gt(top, all(query.top)))) {
        const float earlier = std::exchange(query.top, largest(top));
        if (query.total != 0) {
          rescale(group, g, hn::GetLane(exp_of(all(earlier - query.top))));
        }
      }
    }
    for (int64_t g = 0; g < group.size; ++g) {
      const Vector top = all(group.queries[g].top);
      Vector total = all(0);
      for (int64_t i = 0; i < padded; i += kWidth) {
        const Vector weight =
            exp_of(hn::Sub(hn::Load(kWide, scores_[g] + i), top));
        hn::Store(weight, kWide, scores_[g] + i);
        total = hn::Add(total, weight);
      }
      group.queries[g].total += sum(total);
    }
  }

  void rescale(Group& group, int64_t g, float factor) const {
    multiply(group.sums + g * sums_room_, sums_room_, factor);
    for (SliceTotals& totals :
         std::span(group.totals + g * values_.slices, values_.slices)) {
      totals = {
          totals.offset * factor,
          totals.squared_error * factor * factor,
          totals.size * factor};
    }
    if (group.exact_sums) {
      multiply(group.exact_sums + g * values_.room, values_.room, factor);
    }
    group.exact_weights[g] *= factor;
    group.queries[g].total *= factor;
  }

  HWY_NOINLINE void mix(Group& group) {
    constexpr float kOnes[kMaxGroup] = {1, 1, 1, 1};
    if (const std::span<const ExactRow> exact = values_.exact_rows();
        !exact.empty()) {
      for (int64_t g = 0; g < group.size; ++g) {
        // The product takes tokens in fours.
        std::fill_n(dots_[g] + round_up(std::ssize(exact), 4) - 4, 4, 0.0f);
        for (int64_t i = 0; i < std::ssize(exact); ++i) {
          dots_[g][i] = std::exchange(scores_[g][exact[i].token - first_], 0);
          group.exact_weights[g] += dots_[g][i];
        }
      }
      kFloatProducts.mix[group.size - 1](
          values_.exact_slice(), dots_, kOnes, group.exact_sums, values_.room);
    }
    for (int64_t b = 0; b < values_.slices; ++b) {
      const auto product = [&](const void* weights, const float* factors) {
        values_.products.mix[group.size - 1](
            values_.slice(b),
            weights,
            factors,
            group.sums + b * values_.width,
            sums_room_);
      };
      float steps[kMaxGroup] = {};
      const Table& weights = weights_of_slice(group, b, steps);
      if (!values_.is_integer) {
        product(weights, kOnes);
        continue;
      }
      round_weights<false>(group, weights, steps);
      product(words_, steps);
      if (!accepts_error(group, b, steps)) {
        round_weights<true>(group, weights, steps);
        std::ranges::for_each(steps, [](float& step) { step /= kMaxWord; });
        product(words_, steps);
      }
    }
  }

  /// Times the slice's dynamic steps. Also finds each query's step for 16 bits.
  HWY_INLINE const Table& weights_of_slice(
      Group& group, int64_t b, float* word_steps) {
    const float* steps = values_.steps ? values_.steps + b * kMaxTile : nullptr;
    const int64_t padded = padded_;
    for (int64_t g = 0; (steps || values_.is_integer) && g < group.size; ++g) {
      Vector top = all(0);
      for (int64_t i = 0; i < padded; i += kWidth) {
        Vector weight = hn::Load(kWide, scores_[g] + i);
        if (steps) {
          weight = hn::Mul(weight, hn::Load(kWide, steps + i));
          hn::Store(weight, kWide, dots_[g] + i);
        }
        top = hn::Max(top, hn::Abs(weight));
      }
      word_steps[g] = word_step(largest(top));
      if (values_.offsets) {
        group.totals[g * values_.slices + b].offset +=
            dot(scores_[g], values_.offsets + b * kMaxTile, padded);
      }
    }
    return steps ? dots_ : scores_;
  }

  template <bool kRest>
  HWY_INLINE void round_weights(
      const Group& group, const Table& weights, const float* steps) {
    const int64_t padded = padded_;
    for (int64_t g = 0; g < group.size; ++g) {
      const Vector inverse = all(1 / steps[g]);
      for (int64_t i = 0; i < padded; i += kChannels) {
        store_words<kRest>(weights[g] + i, inverse, words_[g] + i);
      }
    }
  }

  /// Not if heavy tokens have small values, as sinks and rows of zeros do. The
  /// light ones then make the sums, and need more than 16 bits.
  HWY_INLINE bool accepts_error(
      Group& group, int64_t b, const float* steps) const {
    const float per_step = rounding_error(values_, tokens_);
    float squares[kMaxGroup];
    for (int64_t g = 0; g < group.size; ++g) {
      SliceTotals& totals = group.totals[g * values_.slices + b];
      const auto square = [](float x) { return x * x; };
      squares[g] = totals.squared_error + square(steps[g] * per_step);
      if (squares[g] > square(kSumTolerance * totals.size)) {
        totals.size = largest_sum(
            group.sums + g * sums_room_ + b * values_.width,
            std::min(values_.block, values_.channels - b * values_.block));
        if (squares[g] > square(kSumTolerance * totals.size)) {
          return false;
        }
      }
    }
    for (int64_t g = 0; g < group.size; ++g) {
      group.totals[g * values_.slices + b].squared_error = squares[g];
    }
    return true;
  }

  HWY_NOINLINE void finish(const Group& group) const {
    float* const row = row_;
    const float* const factors = factors_;
    const float* const shifts = shifts_;
    const bool is_integer = values_.is_integer;
    const bool keeps_codes = attention_.values.exact_bits > 0;
    for (int64_t g = 0; g < group.size; ++g) {
      const Query& query = group.queries[g];
      const Vector coded_weight =
          all(query.total - (keeps_codes ? 0 : group.exact_weights[g]));
      for (int64_t b = 0; b < values_.slices; ++b) {
        const float* sums = group.sums + g * sums_room_ + b * values_.width;
        const Vector offset = all(group.totals[g * values_.slices + b].offset);
        const int64_t end = std::min((b + 1) * values_.block, values_.channels);
        // What this writes past the slice, the next one replaces.
        for (int64_t c = b * values_.block; c < end; sums += kChannels) {
          Vector numbers[] = {
              hn::Load(kWide, sums), hn::Load(kWide, sums + kWidth)};
          if (is_integer) {
            IntegerRows::sort_channels(numbers);
          }
          for (const Vector number : numbers) {
            const Vector shift =
                hn::MulAdd(hn::LoadU(kWide, shifts + c), coded_weight, offset);
            hn::StoreU(
                hn::MulAdd(number, hn::LoadU(kWide, factors + c), shift),
                kWide,
                row + c);
            c += kWidth;
          }
        }
      }
      if (!keeps_codes) {
        values_.to_model(row);
      }
      if (group.exact_sums) {
        add_scaled(group.exact_sums + g * values_.room, 1, values_.room, row);
      }
      if (keeps_codes) {
        values_.to_model(row);
      }
      const float to_mean = query.total == 0 ? 0 : 1 / query.total;
      multiply(
          row,
          values_.room,
          attention_.part == Part::kMix ? attention_.scale : to_mean);
      narrow_row<Float32>(row, values_.channels, query.output);
    }
  }

  const Attention& attention_;
  Arena& arena_;
  Reader keys_;
  Reader values_;
  const int64_t sums_room_;
  /// The static map of the keys, and in the end that of the values.
  float* factors_ = nullptr;
  float* shifts_ = nullptr;
  /// A query on its way in, or an output on its way out.
  float* row_ = nullptr;

  // The present tile.
  int64_t first_ = 0;
  int64_t tokens_ = 0;
  int64_t padded_ = 0;
  float key_step_ = 0;
  HWY_ALIGN Table dots_;
  HWY_ALIGN Table scores_;
  HWY_ALIGN int16_t words_[kMaxGroup][kMaxTile];
};

} // namespace
} // namespace attnquant::detail::kernels::HWY_NAMESPACE::wide

namespace attnquant::detail::kernels::HWY_NAMESPACE {
namespace {

void attend(const Attention& attention) {
  char usual_need[48 << 10];
  wide::Arena arena(usual_need, sizeof(usual_need));
  wide::Pass(attention, arena).run();
}

} // namespace
} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attnquant::detail::kernels {

HWY_EXPORT(attend);

void attend(const Attention& attention) {
  HWY_DYNAMIC_DISPATCH(attend)(attention);
}

} // namespace attnquant::detail::kernels
#endif
