#pragma once

#include "base/libtorch.h"
#include "model/site.h"

#include <array>
#include <string>

namespace attnquant::detail {

struct MaskUse {
  enum Misfit { kFail, kWarn, kIgnore };

  /// What to do if the mask has another shape than the input.
  Misfit misfit = kFail;
  /// The mask may also start with one of these numbers of earlier tokens.
  std::array<int64_t, 3> earlier = {};
  /// It may start with any number of them.
  bool may_cover_history = false;
};

/// What this thread's TokenMasks say about an input [..., token, channel] of
/// the quantizer `name`. It broadcasts against `x`, and is undefined if every
/// token is known to be real.
at::Tensor real_tokens(
    const std::string& name, const at::Tensor& x, const MaskUse& use = {});

/// A packed quantizer sees only new tokens, where one at the product sees all.
/// It takes the masks of either.
inline MaskUse mask_use_at(const Site& site, MaskUse::Misfit misfit) {
  return {misfit, {}, site.placement == Placement::kPacked};
}

/// Which values count, given which tokens do. Scores are wrapped before any
/// mask, and their channels are the keys.
at::Tensor real_values(
    const Site& site, const at::Tensor& x, const at::Tensor& is_real);

/// This thread's latest mask for all quantizers, as [batch, token]. Undefined
/// if there is none.
at::Tensor model_wide_mask();

bool mask_fits(const at::Tensor& is_real, const at::Tensor& x);
/// Makes a mask that fits `x` broadcast against it.
at::Tensor spread_mask(const at::Tensor& is_real, const at::Tensor& x);

} // namespace attnquant::detail
