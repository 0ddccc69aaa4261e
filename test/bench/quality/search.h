#pragma once

#include <attnquant/recipe.h>

#include <functional>

#include "quality/subject.h"

namespace quality {

struct Search {
  /// Token ids [sequence, token]: the first `prefill` fill the cache, and the
  /// others are decoded.
  at::Tensor sequences;
  int64_t prefill = 0;
  /// The budget for each cached value, in a cache of `context` tokens.
  double bits = 0;
  int64_t context = 0;
};

/// The best mix of `int3_kv` at 2, 3 and 4 bits. The quantizers of `subject`
/// must stand at the product, and be off.
attnquant::Recipe find_recipe(
    const Subject& subject,
    const Search& search,
    const std::function<void()>& calibrate);

} // namespace quality
