// The code around the diff in docs/cache-placement.md.
#include <torch/torch.h>
using torch::Tensor;

Tensor rotate(const Tensor& x) {
  return x * x.cos();
}
Tensor repeat(const Tensor& x) {
  return x.repeat_interleave(4, 1);
}

struct Cache {
  void put(const Tensor& k, const Tensor& v, int64_t at) {
    k_.slice(2, at, at + k.size(2)).copy_(k);
    v_.slice(2, at, at + v.size(2)).copy_(v);
  }
  Tensor keys() const {
    return k_;
  }
  Tensor values() const {
    return v_;
  }
  Tensor k_, v_;
};

struct Decoder : torch::nn::Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, int64_t position) {
    cache.put(rotate(k), v, position);
    return torch::scaled_dot_product_attention(
        q, repeat(cache.keys()), repeat(cache.values()));
  }
  Cache cache;
};
