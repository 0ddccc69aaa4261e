#include "attention.h"

namespace gpt {

torch::Tensor AttentionImpl::forward(
    torch::Tensor q, torch::Tensor k, torch::Tensor v) {
  auto future = torch::full({q.size(-2), k.size(-2)}, -1e9).triu(1);
  auto keys = k.transpose(-2, -1);
  auto scores = torch::matmul(q, keys) * 0.125 + future;
  return torch::matmul(scores.softmax(-1), v);
}

} // namespace gpt
