// Gives a model with quantizers at the product the statistics of one with
// quantizers at the cache. A state file does not always fit both, since the
// product sees heads after they are repeated.
#pragma once

#include <attnquant/model.h>

/// What lies between the cache and the quantizers at the product.
struct Between {
  /// Heads 0 1 0 1, as `repeat` makes them, in place of 0 0 1 1.
  bool tiles_heads = false;
  double key_factor = 1;
};

/// `at_product` must be calibrated, and keeps its configuration. Where it
/// has one row of statistics for all heads, so has `at_cache` afterwards.
void copy_statistics(
    attnquant::ModelRef at_cache,
    attnquant::ModelRef at_product,
    const Between& between);
