// A user's attention module, which never mentions attnquant.
#pragma once

#include <torch/torch.h>

namespace gpt {

struct AttentionImpl : torch::nn::Module {
  /// All are [batch, head, token, channel].
  torch::Tensor forward(torch::Tensor q, torch::Tensor k, torch::Tensor v);
};

} // namespace gpt
