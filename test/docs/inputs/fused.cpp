// The source of the finding in docs/findings.md.
#include <torch/torch.h>
using torch::Tensor;

Tensor fused(Tensor q, Tensor k, Tensor v);

struct Attention : torch::nn::Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    if (q.is_cuda()) {
      return fused(q, k, v);
    }
    return torch::scaled_dot_product_attention(q, k, v);
  }
};
