// What the tests of packed tensors share.
#pragma once

#include "cache_support.h"

namespace attnquant::test {

/// The quantizers of one attention site under --pack.
struct PackedSite : torch::nn::Module {
  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer", Placement::kPacked};
  TensorQuantizer v{*this, "v_bmm_quantizer", Placement::kPacked};
};

inline bool is_packed(const Tensor& x) {
  return x.defined() && !error_of([&] { x.storage().mutable_data(); }).empty();
}

/// Runs `check` with gradients, without, and in inference mode.
inline void in_every_mode(const std::function<void()>& check) {
  for (const int mode : {0, 1, 2}) {
    SCOPED_TRACE(testing::Message() << "mode " << mode);
    const c10::InferenceMode inference(mode == 2);
    const at::AutoGradMode gradients(mode == 0);
    check();
  }
}

} // namespace attnquant::test
