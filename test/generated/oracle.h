// Runs a class before and after its rewrite, and finds out which tensor reaches
// which quantizer along which axes. It knows nothing of the tool's report.
#pragma once

#include <torch/torch.h>

#include <array>
#include <functional>
#include <span>
#include <string_view>

namespace oracle {

enum class Mask { kNone, kBoolean, kAdditive };

/// What a class computes. Axes have the letters of `SIZES` in source.py, with a
/// space between two axes and none within a merged one, as in "b i hd".
struct Truth {
  std::array<int64_t, 8> sizes;
  std::array<std::string_view, 3> inputs;
  std::string_view output;
  double scale = 1;
  Mask mask = Mask::kNone;
  /// A shared helper splits the heads, so a token's scale may span them all.
  bool may_see_joined_heads = false;
  /// Whether the code shows which of q's axes holds its tokens.
  bool has_plain_query_axis = true;
};

/// Called once the model is constructed, with null if it is no Module.
using Prepare = std::function<void(torch::nn::Module*)>;

/// Constructs a model and calls it. Either value of `flag` gives attention.
using Run = at::Tensor (*)(
    at::Tensor q,
    at::Tensor k,
    at::Tensor v,
    at::Tensor mask,
    bool flag,
    const Prepare& prepare);

struct Sample {
  Truth truth;
  Run original;
  /// Null if the class was left alone.
  Run rewritten;
};

/// Prints a line for each sample: "right", "float" if no quantizer touches some
/// path, "wrong: WHY", or "broken: WHY" if the original is no attention.
void judge(std::span<const Sample> samples);

} // namespace oracle
