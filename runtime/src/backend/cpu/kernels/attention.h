// Attention of a few queries over one cached head, in one pass over its codes.
#pragma once

#include "backend/cpu/kernels/kernels.h"

#include <span>

namespace attnquant::detail::kernels {

/// Tokens whose rows are adjacent. So are their entries for each block.
struct Run {
  int64_t tokens;
  const char* rows;
  Strided scales;
  Strided zero_points;
};

/// What stands in for one token's codes.
struct ExactRow {
  int64_t token;
  const char* values;
};

/// The keys or the values.
struct Head {
  RowFormat format;
  /// If not, the rows hold floats.
  bool has_codes;
  /// Unless this is 0, the exact rows are integers with a scale, in the basis
  /// of the codes.
  int exact_bits;
  /// From token 0 on.
  std::span<const Run> runs;
  /// In the order of their tokens.
  std::span<const ExactRow> exact;
  /// Static tables, of which this head is row 0.
  Strided from_grid;
  Strided zero_point;
  Strided bias;
  Strided balance;
};

/// A model that spells out its attention asks for one product at a time.
enum class Part {
  kWhole,
  /// A query's output is its score for each token.
  kScores,
  /// A query's values are a weight for each token, and its output is their sum.
  kMix,
};

struct Query {
  const float* values;
  /// Later tokens are hidden.
  int64_t visible;
  /// Null, or an entry for each token.
  const void* mask;

  // The results. As in LibTorch, a query that sees nothing gives zeros.
  float* output;
  /// Each token weighs exp(score - top), and all of them `total`.
  float top;
  float total;
};

struct Attention {
  Head keys;
  Head values;
  std::span<Query> queries;
  float scale;
  /// Else the masks are float32, and are added.
  bool masks_are_boolean;
  int64_t first_token;
  int64_t end_token;
  /// A single product has the same head twice, and hides no token.
  Part part = Part::kWhole;
};

void attend(const Attention& attention);

} // namespace attnquant::detail::kernels
