// RUN: %rewrite %s --pack
#include <torch/torch.h>
using torch::Tensor;
using torch::scaled_dot_product_attention;

struct Buffers {
  Tensor k, v;
  int64_t length = 0;
};

void store(Buffers& cache, const Tensor& k, const Tensor& v) {
  cache.k.narrow(2, cache.length, k.size(2)).copy_(k);
  // CHECK: attnquant::packable(cache.k).narrow
  cache.v.narrow(2, cache.length, k.size(2)).copy_(v);
  // CHECK: attnquant::packable(cache.v).narrow
  cache.length += k.size(2);
}
Tensor preallocated(Tensor x, Buffers& cache) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, k_bmm_quantizer, "preallocated", attnquant::Placement::kPacked);
  store(cache, x.sin(), x.cos());
  // CHECK: store(cache, k_bmm_quantizer(x.sin()), v_bmm_quantizer(x.cos()));
  return scaled_dot_product_attention(x, cache.k.narrow(2, 0, cache.length), cache.v.narrow(2, 0, cache.length));
  // CHECK: (q_bmm_quantizer(x), cache.k.narrow(2, 0, cache.length), cache.v
}

std::vector<Tensor> all_keys, all_values;
Tensor in_globals(Tensor x, int layer) {
  all_keys[layer] = torch::cat({all_keys[layer], x.sin()}, 2);
  // CHECK: {all_keys[layer], k_bmm_quantizer(x.sin())}
  all_values[layer] = torch::cat({all_values[layer], x.cos()}, 2);
  // CHECK: {all_values[layer], v_bmm_quantizer(x.cos())}
  return scaled_dot_product_attention(x, all_keys[layer], all_values[layer]);
  // CHECK: (q_bmm_quantizer(x), all_keys[layer], all_values[layer]);
}

Tensor in_statics(Tensor x) {
  static Tensor keys, values;
  Tensor k = x.sin(), v = x.cos();
  // CHECK: k = k_bmm_quantizer(x.sin()), v = v_bmm_quantizer(x.cos());
  if (keys.defined()) {
    k = torch::cat({keys, k}, 2);
    v = torch::cat({values, v}, 2);
  }
  keys = k;
  values = v;
  return scaled_dot_product_attention(x, k, v);
  // CHECK: (q_bmm_quantizer(x), k, v);
}

// Once one caller holds the quantizers of a function, each does.
Tensor attend(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).softmax(-1).matmul(v); }
Tensor cached(Tensor x, Tensor& keys, Tensor& values) {
  keys = torch::cat({keys, x.sin()}, 2);
  // CHECK: {keys, k_bmm_quantizer(x.sin())}
  values = torch::cat({values, x.cos()}, 2);
  // CHECK: {values, v_bmm_quantizer(x.cos())}
  return attend(x, keys, values);
  // CHECK: attend(q_bmm_quantizer(x), keys, values);
}
Tensor uncached(Tensor x) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, k_bmm_quantizer, "uncached");
  return attend(x, x.sin(), x.cos());
  // CHECK: attend(q_bmm_quantizer(x), k_bmm_quantizer(x.sin()), v_bmm_quantizer(x.cos()));
}

// The helper of a class, which is given the cache.
Tensor step(Tensor x, Buffers& cache) {
  cache.k = torch::cat({cache.k, x.sin()}, 2);
  // CHECK: {cache.k, k_bmm_quantizer(x.sin())}
  cache.v = torch::cat({cache.v, x.cos()}, 2);
  // CHECK: {cache.v, v_bmm_quantizer(x.cos())}
  return scaled_dot_product_attention(x, cache.k, cache.v);
  // CHECK: (q_bmm_quantizer(x), cache.k, cache.v);
}
struct Engine {
  std::vector<Buffers> caches;
  Tensor forward(Tensor x) {
    for (Buffers& cache : caches) x = step(x, cache);
    // DIAG: :[[@LINE-1]]:{{.*}} remark: the quantizers are those of 'step'
    return x;
  }
};

// This one cannot see its cache, and its caller cannot wrap for it.
Tensor rotates(Tensor q, Tensor k, Tensor v) {
  return scaled_dot_product_attention(q, k.sin(), v);
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k.sin()), v_bmm_quantizer(v));
}
Tensor keeps(Tensor x, Tensor& keys, Tensor& values) {
  keys = torch::cat({keys, x.sin()}, 2);
  values = torch::cat({values, x.cos()}, 2);
  return rotates(x, keys, values);
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} the cache is kept here, {{.*}} [kv-at-product]
}

struct Seeded {
  Tensor k, v;
};
Tensor with_other_writer(Tensor x, Seeded& cache) {
  cache.k = torch::cat({cache.k, x.sin()}, 2);
  // CHECK: {cache.k, k_bmm_quantizer(x.sin())}
  cache.v = torch::cat({cache.v, x.cos()}, 2);
  // CHECK: {cache.v, v_bmm_quantizer(x.cos())}
  return scaled_dot_product_attention(x, cache.k, cache.v);
  // CHECK: (q_bmm_quantizer(x), cache.k, cache.v);
}
Tensor seed(Tensor x, Seeded& cache) {
  cache.k = x.tanh();
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} [other-writer]
  cache.v = x.relu();
  return with_other_writer(x, cache);
}
