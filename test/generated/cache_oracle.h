// Runs a class with a KV cache for several steps, and finds out how often and
// in what layout each token passes its quantizer.
#pragma once

#include "oracle.h"

namespace cache_oracle {

/// Whose keys and values a step's queries see.
enum class Holds { kAll, kFirstStep, kNothing };

struct Truth {
  /// Of one step, whose tokens vary in number.
  oracle::Truth attention;
  Holds holds = Holds::kAll;
  /// If not zero, only this many of the latest tokens are seen.
  int64_t window = 0;
  /// If not zero, the product gets this many rows, and the mask hides the rest.
  int64_t rows = 0;
  bool first_step_only_writes = false;
  bool writes_in_a_loop = false;
};

/// q, k, v and the mask.
using Step = std::array<at::Tensor, 4>;

/// Gets the model, or null if it is no Module, and the loop over all steps,
/// which it calls once.
using Drive =
    std::function<void(torch::nn::Module*, const std::function<void()>&)>;

using Run = void (*)(
    const std::vector<Step>& steps,
    bool flag,
    const std::function<void(at::Tensor)>& emit,
    const Drive& drive);

struct Sample {
  Truth truth;
  Run original;
  /// By default, with --kv-at=cache and with --pack. Null if the tool failed.
  Run at_product, at_cache, packed;
};

/// Prints a line for each sample: "cache" or "product" for where k and v are,
/// "packed" if only --pack puts them at the cache, "decoded: HOW" for a cache
/// that is right but not read as codes, or one of "float", "wrong: WHY" and
/// "broken: WHY" as in oracle.h.
void judge(std::span<const Sample> samples);

} // namespace cache_oracle
