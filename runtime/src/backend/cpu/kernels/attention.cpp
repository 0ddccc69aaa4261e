// The online softmax between the two products.
#include "backend/cpu/kernels/attention.h"

#include "backend/cpu/kernels/targets.h"

#include <limits>

// Each further target would add compile time, and no wider vector.
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSE4 | ATTNQUANT_UNUSED_TARGETS)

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

HWY_INLINE float dot(const float* a, const float* b, int64_t count) {
  Vector total = all(0);
  for (int64_t i = 0; i < count; i += kWidth) {
    total = hn::MulAdd(hn::Load(kWide, a + i), hn::Load(kWide, b + i), total);
  }
  return sum(total);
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

HWY_INLINE float magnitude(const float* values, int64_t count) {
  Vector top = all(0);
  for (int64_t i = 0; i < count; i += kWidth) {
    top = hn::Max(top, hn::Abs(hn::Load(kWide, values + i)));
  }
  return largest(top);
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
  const hn::Rebind<int16_t, decltype(kSums)> tag;
  HWY_UNROLL(2)
  for (int64_t i = 0; i < kChannels; i += kWidth) {
    Vector x = hn::Mul(hn::Load(kWide, values + i), inverse_step);
    if constexpr (kRest) {
      x = hn::Mul(
          hn::Sub(x, hn::ConvertTo(kWide, hn::NearestInt(x))), all(kMaxWord));
    }
    // Next to this anchor, a float's low bits are the nearest integer.
    const Vector anchor = all(0x1.8p23f);
    const Sums word = hn::Sub(
        hn::BitCast(kSums, hn::Add(x, anchor)), hn::BitCast(kSums, anchor));
    hn::Store(hn::DemoteTo(tag, word), tag, to + i);
  }
}

/// The queries that share each load.
struct Group {
  Query* queries;
  int64_t size;
  int64_t visible;
  /// [slice, step, query, kChannels] of floats, or of words and of their rests.
  void* factors;
  int16_t* rests;
  float steps[kMaxGroup];
  /// The error of a score that rounding them leaves, for a key's step of 1.
  float error;
  /// [query, slice], for dynamic zero points.
  float* slice_sums;
  /// [query, channel], for exact keys. Those lack the shifts of the codes,
  /// which move all other scores alike.
  float* for_exact;
  float exact_shifts[kMaxGroup];

  /// [query, slice, width] of numbers, and [query, slice] of dynamic offsets.
  float* sums;
  float* offset_sums;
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
        key_room_(round_up(keys_.channels, kWidth)),
        value_room_(round_up(values_.channels, kWidth)),
        sums_room_(values_.slices * values_.width),
        factors_(take<float>(arena, std::max(key_room_, value_room_))),
        shifts_(take<float>(arena, std::max(key_room_, value_room_))) {}

  void run() {
    const int64_t queries = std::ssize(attention_.queries);
    const int64_t count = round_up(queries, kMaxGroup) / kMaxGroup;
    const std::span groups(take<Group>(arena_, count), count);
    keys_.static_map(factors_, shifts_);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = queries * i / count;
      groups[i].queries = &attention_.queries[first];
      groups[i].size = queries * (i + 1) / count - first;
      prepare(groups[i]);
    }
    const int64_t tile = std::min(keys_.tile(), values_.tile());
    for (first_ = attention_.first_token; first_ < attention_.end_token;
         first_ += tokens_) {
      tokens_ = std::min(
          {tile,
           attention_.end_token - first_,
           keys_.adjacent(),
           values_.adjacent()});
      padded_ = round_up(tokens_, kChannels);
      keys_.load(first_, tokens_);
      values_.load(first_, tokens_);
      key_step_ = keys_.steps ? 0 : 1;
      for (int64_t b = 0; keys_.steps && b < keys_.slices; ++b) {
        key_step_ =
            std::max(key_step_, magnitude(keys_.steps + b * kMaxTile, padded_));
      }
      for (Group& group : groups) {
        if (group.visible > first_) {
          score(group);
          mix(group, weigh(group));
        }
      }
    }
    values_.static_map(factors_, shifts_);
    for (const Group& group : groups) {
      finish(group);
    }
  }

 private:
  HWY_NOINLINE void prepare(Group& group) {
    const int64_t room = keys_.slices * keys_.width;
    group.factors = take<float>(arena_, group.size * room);
    group.rests = static_cast<int16_t*>(group.factors) + group.size * room;
    group.slice_sums = take<float>(arena_, group.size * keys_.slices);
    group.for_exact = take<float>(arena_, group.size * key_room_);
    group.sums = take<float>(arena_, group.size * sums_room_);
    group.offset_sums =
        take<float>(arena_, round_up(values_.slices, kWidth) * group.size);
    group.exact_sums = take<float>(arena_, group.size * value_room_);
    auto* sliced = take<float>(arena_, room);
    for (int64_t g = 0; g < group.size; ++g) {
      Query& query = group.queries[g];
      query.top = std::numeric_limits<float>::lowest();
      query.total = 0;
      group.visible = std::max(group.visible, query.visible);
      float* row = group.for_exact + g * key_room_;
      std::copy_n(query.for_codes, keys_.channels, row);
      multiply(row, key_room_, attention_.scale);
      group.exact_shifts[g] = dot(row, shifts_, key_room_);
      // A query that is no number gives no number.
      query.total += group.exact_shifts[g] * 0;
      for (int64_t b = 0; b < keys_.slices; ++b) {
        const int64_t first = b * keys_.block;
        const int64_t end = std::min(first + keys_.block, keys_.channels);
        std::transform(
            row + first,
            row + end,
            factors_ + first,
            sliced + b * keys_.width,
            std::multiplies());
        if (keys_.offsets) {
          group.slice_sums[g * keys_.slices + b] =
              std::reduce(row + first, row + end);
        }
      }
      store_query(group, g, sliced);
      std::copy_n(query.for_exact, keys_.channels, row);
      multiply(row, key_room_, attention_.scale);
    }
  }

  void store_query(Group& group, int64_t g, const float* sliced) const {
    const int64_t room = keys_.slices * keys_.width;
    // A slice's sum of products must fit 32 bits.
    const float max_word =
        std::min(kMaxWord, 0x1p24f / static_cast<float>(keys_.width + 1));
    const float step =
        keys_.is_integer ? word_step(magnitude(sliced, room), max_word) : 1;
    group.steps[g] = step;
    for (int64_t i = 0; i < room; i += kChannels) {
      const int64_t at = i * group.size + g * kChannels;
      if (keys_.is_integer) {
        store_words<false>(
            sliced + i,
            all(1 / step),
            static_cast<int16_t*>(group.factors) + at);
        store_words<true>(sliced + i, all(1 / step), group.rests + at);
      } else {
        std::copy_n(
            sliced + i, kChannels, static_cast<float*>(group.factors) + at);
      }
    }
    if (keys_.is_integer) {
      // Rounding leaves 0.29 steps, and a typical code is 0.4 of the largest.
      const float error = 0.29f * step * 0.4f * keys_.reach() *
                          std::sqrt(static_cast<float>(keys_.channels));
      group.error = std::max(group.error, error);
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

  HWY_NOINLINE void score(const Group& group) {
    constexpr float kTolerance = 4e-4f;
    const auto product = keys_.products.score[group.size - 1];
    const int64_t factor_bytes =
        keys_.is_integer ? sizeof(int16_t) : sizeof(float);
    for (int64_t b = 0; b < keys_.slices; ++b) {
      const int64_t at = b * keys_.width * group.size;
      product(
          keys_.slice(b),
          static_cast<char*>(group.factors) + at * factor_bytes,
          dots_[0]);
      b == 0 ? add_dots<false>(group, b, 1) : add_dots<true>(group, b, 1);
      if (group.error * key_step_ > kTolerance) {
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
    const std::span<const ExactRow> exact = keys_.exact_rows();
    for (int64_t i = 0; i < std::ssize(exact); ++i) {
      for (int64_t g = 0; g < group.size; ++g) {
        scores_[g][exact[i].token - first_] =
            dot(group.for_exact + g * key_room_,
                keys_.exact_values(i),
                key_room_) -
            group.exact_shifts[g];
      }
    }
  }

  HWY_INLINE void hide(const Query& query, float* scores) const {
    const int64_t visible =
        std::clamp<int64_t>(query.visible - first_, 0, tokens_);
    if (query.mask && attention_.masks_are_boolean) {
      const uint8_t* mask = static_cast<const uint8_t*>(query.mask) + first_;
      std::transform(
          scores,
          scores + visible,
          mask,
          scores,
          [](float score, uint8_t is_seen) {
            return score + (is_seen ? 0 : kHidden);
          });
    } else if (query.mask) {
      const float* mask = static_cast<const float*>(query.mask) + first_;
      std::transform(scores, scores + visible, mask, scores, std::plus());
    }
    std::fill(scores + visible, scores + padded_, kHidden);
  }

  /// Turns scores into weights. Returns whether one token dominates all so far,
  /// so that 16 bits would be too few for the others.
  HWY_NOINLINE bool weigh(Group& group) {
    const int64_t padded = padded_;
    float tops[kMaxGroup];
    for (int64_t g = 0; g < group.size; ++g) {
      hide(group.queries[g], scores_[g]);
      Vector top = all(kHidden);
      for (int64_t i = 0; i < padded; i += kWidth) {
        top = hn::Max(top, hn::Load(kWide, scores_[g] + i));
      }
      tops[g] = largest(top);
    }
    bool is_peaked = false;
    for (int64_t g = 0; g < group.size; ++g) {
      Query& query = group.queries[g];
      if (tops[g] > query.top) {
        rescale(group, g, hn::GetLane(exp_of(all(query.top - tops[g]))));
        query.top = tops[g];
      }
      const Vector top = all(query.top);
      Vector total = all(0);
      for (int64_t i = 0; i < padded; i += kWidth) {
        const Vector weight =
            exp_of(hn::Sub(hn::Load(kWide, scores_[g] + i), top));
        hn::Store(weight, kWide, scores_[g] + i);
        total = hn::Add(total, weight);
      }
      query.total += sum(total);
      heaviest_[g] = hn::GetLane(exp_of(hn::Sub(all(tops[g]), top)));
      is_peaked |= 4 * heaviest_[g] > query.total;
    }
    return is_peaked;
  }

  void rescale(Group& group, int64_t g, float factor) const {
    const int64_t slices_room = round_up(values_.slices, kWidth);
    multiply(group.sums + g * sums_room_, sums_room_, factor);
    multiply(group.offset_sums + g * slices_room, slices_room, factor);
    multiply(group.exact_sums + g * value_room_, value_room_, factor);
    group.exact_weights[g] *= factor;
    group.queries[g].total *= factor;
  }

  HWY_NOINLINE void mix(Group& group, bool is_peaked) {
    const std::span<const ExactRow> exact = values_.exact_rows();
    for (int64_t i = 0; i < std::ssize(exact); ++i) {
      for (int64_t g = 0; g < group.size; ++g) {
        const float weight =
            std::exchange(scores_[g][exact[i].token - first_], 0);
        add_scaled(
            values_.exact_values(i),
            weight,
            value_room_,
            group.exact_sums + g * value_room_);
        group.exact_weights[g] += weight;
      }
    }
    for (int64_t b = 0; b < values_.slices; ++b) {
      const auto& weights = values_.steps ? apply_steps(group, b) : scores_;
      float factors[kMaxGroup] = {1, 1, 1, 1};
      const auto product = [&](const void* by) {
        values_.products.mix[group.size - 1](
            values_.slice(b),
            by,
            factors,
            group.sums + b * values_.width,
            sums_room_);
      };
      if (!values_.is_integer) {
        product(weights);
        continue;
      }
      std::transform(
          heaviest_, heaviest_ + group.size, factors, [](float size) {
            return word_step(size);
          });
      round_weights<false>(group, weights, factors);
      product(words_);
      if (is_peaked) {
        round_weights<true>(group, weights, factors);
        std::ranges::for_each(
            factors, [](float& factor) { factor /= kMaxWord; });
        product(words_);
      }
    }
  }

  using Weights = float[kMaxGroup][kMaxTile];

  HWY_INLINE const Weights& apply_steps(Group& group, int64_t b) {
    const float* steps = values_.steps + b * kMaxTile;
    const int64_t padded = padded_;
    for (int64_t g = 0; g < group.size; ++g) {
      Vector top = all(0);
      for (int64_t i = 0; i < padded; i += kWidth) {
        const Vector weight = hn::Mul(
            hn::Load(kWide, scores_[g] + i), hn::Load(kWide, steps + i));
        hn::Store(weight, kWide, dots_[g] + i);
        top = hn::Max(top, hn::Abs(weight));
      }
      heaviest_[g] = largest(top);
      if (values_.offsets) {
        group.offset_sums[g * round_up(values_.slices, kWidth) + b] +=
            dot(scores_[g], values_.offsets + b * kMaxTile, padded);
      }
    }
    return dots_;
  }

  template <bool kRest>
  HWY_INLINE void round_weights(
      const Group& group, const Weights& weights, const float* steps) {
    const int64_t padded = padded_;
    for (int64_t g = 0; g < group.size; ++g) {
      const Vector inverse = all(1 / steps[g]);
      for (int64_t i = 0; i < padded; i += kChannels) {
        store_words<kRest>(weights[g] + i, inverse, words_[g] + i);
      }
    }
  }

  HWY_NOINLINE void finish(const Group& group) const {
    for (int64_t g = 0; g < group.size; ++g) {
      const Query& query = group.queries[g];
      const float coded_weight = query.total - group.exact_weights[g];
      for (int64_t b = 0, c = 0; b < values_.slices; ++b) {
        const float* sums = group.sums + g * sums_room_ + b * values_.width;
        const float offset =
            group.offset_sums[g * round_up(values_.slices, kWidth) + b];
        for (int64_t i = 0; i < values_.block && c < values_.channels;
             ++i, ++c) {
          const float number =
              sums[values_.is_integer ? IntegerRows::place(i) : i];
          query.coded_part[c] =
              number * factors_[c] + offset + shifts_[c] * coded_weight;
        }
      }
      std::copy_n(
          group.exact_sums + g * value_room_,
          values_.channels,
          query.exact_part);
    }
  }

  const Attention& attention_;
  Arena& arena_;
  Reader keys_;
  Reader values_;
  const int64_t key_room_;
  const int64_t value_room_;
  const int64_t sums_room_;
  /// The static map of the keys, and in the end that of the values.
  float* const factors_;
  float* const shifts_;

  // The present tile.
  int64_t first_ = 0;
  int64_t tokens_ = 0;
  int64_t padded_ = 0;
  float key_step_ = 0;
  float heaviest_[kMaxGroup] = {};
  HWY_ALIGN Weights dots_ = {};
  HWY_ALIGN Weights scores_ = {};
  HWY_ALIGN int16_t words_[kMaxGroup][kMaxTile] = {};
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
