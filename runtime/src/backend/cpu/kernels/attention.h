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

/// Floats that stand in for one token's codes.
struct ExactRow {
  int64_t token;
  const void* values;
};

/// The keys or the values.
struct Head {
  /// The rotation is the caller's matter.
  RowFormat format;
  /// If not, the rows hold floats.
  bool has_codes;
  /// From token 0 on.
  std::span<const Run> runs;
  /// In the order of their tokens.
  std::span<const ExactRow> exact;
  /// Static tables, of which this head is row 0.
  Strided from_grid;
  Strided zero_point;
  Strided bias;
};

struct Query {
  /// The same query in the basis of the codes, and in that of the exact rows.
  const float* for_codes;
  const float* for_exact;
  /// Later tokens are hidden.
  int64_t visible;
  /// Null, or an entry for each token.
  const void* mask;

  // The results. The output is the sum of both parts, over `total`. The second
  // is not written if no value is exact.
  float* coded_part;
  float* exact_part;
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
};

void attend(const Attention& attention);

} // namespace attnquant::detail::kernels
