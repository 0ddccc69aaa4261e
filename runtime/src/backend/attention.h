// A cache, as a back end sees it.
#pragma once

#include "backend/backend.h"

namespace attnquant::detail {

/// The rows of a cache's exact tokens. Each sequence has slots for its first
/// real tokens, in order, and then a ring of slots for its latest ones.
struct ExactTable {
  /// [batch, head, slot, entry]
  at::Tensor values;
  /// [batch, slot]. -1 marks an empty slot.
  at::Tensor positions;
  int64_t first_slots = 0;
};

/// Its tensors are [batch, head, token, entry], without gaps. The scales and
/// zero points have their tokens innermost, as attention reads them.
struct Page : Codes {
  /// Booleans beside the rows. Undefined until one is set.
  at::Tensor marks = {};
  /// The position of its first token.
  int64_t first = 0;
  /// These follow from the tensors. Asking each of those in every step would
  /// cost a tenth of attention's time.
  int64_t capacity = 0;
  std::array<char*, 3> addresses = {};

  int64_t limit() const {
    return first + capacity;
  }
};

struct PageRun {
  const Page* page;
  int64_t offset;
  int64_t tokens;
};

/// The keys or the values.
struct Cached {
  at::ScalarType dtype;
  int64_t channels;
  /// The tensors of a page of no tokens.
  const Codes& shape;
  c10::SmallVector<PageRun, 4> runs;
  /// Empty if the pages hold floats.
  std::optional<RowWork> codec;
  /// May be null.
  const ExactTable* exact;
  /// That of the first token.
  int64_t first_position;
};

struct AttentionWork {
  /// [batch, head, token, channel]. The cache's batch may be 1.
  const at::Tensor& query;
  /// Undefined, or expanded to [batch, head, token, cached token].
  const at::Tensor& mask;
  double scale;
  bool is_causal;
  int64_t cached_heads;
  int64_t cached_tokens;
};

} // namespace attnquant::detail
