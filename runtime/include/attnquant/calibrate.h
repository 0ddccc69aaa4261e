// Applying a recipe. None of these functions may run while another thread
// calls the model, except that `loop` may use as many threads as it likes.
#pragma once

#include <attnquant/api.h>
#include <attnquant/model.h>
#include <attnquant/recipe.h>

#include <functional>
#include <string>

namespace attnquant {

/// Resets every quantizer, applies `recipe`, observes while `loop` runs, and
/// then quantizes. `loop` may be left out if nothing needs calibration. If
/// anything throws, the model is as it was.
ATTNQUANT_API void quantize(
    ModelRef model,
    const Recipe& recipe,
    const std::function<void()>& loop = {});

/// Turns every quantizer off and forgets its statistics.
ATTNQUANT_API void reset_quantizers(ModelRef model);

/// For quantization-aware training: from now on each call of a calibrated
/// quantizer updates its range and then quantizes, until `freeze_observers`.
ATTNQUANT_API void unfreeze_observers(ModelRef model);
ATTNQUANT_API void freeze_observers(ModelRef model);

/// While it lives, this thread's calls of the quantizers that `quantizer_name`
/// matches observe, and keep exact, only the tokens where `mask` is not zero.
/// `mask` is [batch, token] or [token]. Of several that match, the latest
/// counts.
class ATTNQUANT_API TokenMask {
 public:
  explicit TokenMask(const at::Tensor& mask, std::string quantizer_name = "*");
  ~TokenMask();
  TokenMask(const TokenMask&) = delete;
  TokenMask& operator=(const TokenMask&) = delete;
};

} // namespace attnquant
