// RUN: %rewrite %s --explain --any-calls
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

Tensor normalize(Tensor s) { return s.softmax(-1); }
struct Attention : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c, Tensor mask) {
    auto s = torch::matmul(a, b.mT());
    s.masked_fill_(mask, -1e9);
    return torch::matmul(normalize(s), c);
  }
};
// DIAG: remark: matmul attention in 'Attention::forward'
// DIAG-NEXT: :9:{{.*}} note: score product, q is 'a', k is 'b'
// DIAG-NEXT: :10:{{.*}} note: through masked_fill_
// DIAG-NEXT: :11:{{.*}} note: into 'normalize'
// DIAG-NEXT: :6:{{.*}} note: softmax over the scores
// DIAG-NEXT: :11:{{.*}} note: context product, v is 'c'
