// Where one pass cannot be shown, k and v both stay at the product.
// RUN: %rewrite %s --kv-at=cache
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::nn::Linear;
using torch::nn::Module;

Tensor rotate(const Tensor& x) { return x * x.cos(); }

struct RotatedAfterwards : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = torch::cat({keys, k}, 2);
    values = torch::cat({values, v}, 2);
    return scaled_dot_product_attention(q, rotate(keys), values);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(rotate(keys)), v_bmm_quantizer(values));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: k and v are wrapped at the product; for k, it is computed{{.*}} [kv-at-product]
  }
};

struct KeysAreValues : Module {
  Tensor latent;
  Tensor forward(Tensor q, Tensor x) {
    latent = torch::cat({latent, x}, 2);
    return scaled_dot_product_attention(q, latent, latent);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(latent), v_bmm_quantizer(latent));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} used for something else [kv-at-product]
  }
};

struct JoinedHeads : Module {
  Tensor keys, values;
  static Tensor split(Tensor x) { return x.view({1, -1, 2, 4}).transpose(1, 2); }
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = torch::cat({keys, k}, 1);
    values = torch::cat({values, v}, 1);
    return scaled_dot_product_attention(q, split(keys), split(values));
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(split(keys)), v_bmm_quantizer(split(values)));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} joins the heads {{.*}} [kv-at-product]
  }
};

struct Paged : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor fresh, Tensor slots) {
    keys.index_copy_(0, fresh, k);
    values.index_copy_(0, fresh, v);
    k = keys.index_select(0, slots).transpose(0, 1);
    v = values.index_select(0, slots).transpose(0, 1);
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} the cache is paged [kv-at-product]
  }
};

// The caller's past cannot have passed these quantizers.
struct KeepsNothing : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor old_k, Tensor old_v) {
    k = torch::cat({old_k, k}, 2);
    v = torch::cat({old_v, v}, 2);
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} does not get the new tokens back [kv-at-product]
  }
};

struct Cache {
  Tensor k, v;
  int64_t size = 0;
  void put(Tensor a, Tensor b) {
    k.narrow(2, size, a.size(2)).copy_(a);
    v.narrow(2, size, a.size(2)).copy_(b);
    size += a.size(2);
  }
};
struct Shared : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Cache& cache) {
    cache.put(k, v);
    return scaled_dot_product_attention(q, cache.k, cache.v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(cache.k), v_bmm_quantizer(cache.v));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} other code stores tokens in the cache too [kv-at-product]
  }
};
struct Model : Module {
  Cache cache;
  std::shared_ptr<Shared> layer = register_module("layer", std::make_shared<Shared>());
  void prefill(Tensor k, Tensor v) { cache.put(k, v); }
  // DIAG: :[[@LINE-1]]:{{.*}} note: that is here
  Tensor forward(Tensor q, Tensor k, Tensor v) { return layer->forward(q, k, v, cache); }
};

// These writers bring no tokens, or the user has vouched for them.
struct Pair {
  Tensor k, v;
};
struct Reordered : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Pair& past) {
    past.k = torch::cat({past.k, k}, 2);
    // CHECK: past.k, k_bmm_quantizer(k)
    past.v = torch::cat({past.v, v}, 2);
    // CHECK: past.v, v_bmm_quantizer(v)
    return scaled_dot_product_attention(q, past.k, past.v);
    // CHECK: (q_bmm_quantizer(q), past.k, past.v);
  }
};
void reorder(Pair& past, Tensor beams) { past = {past.k.index_select(0, beams), past.v.index_select(0, beams)}; }
void forget(Pair& past) { past.k = past.v = torch::zeros({1, 2, 0, 8}); }
void restore(Pair& past, Tensor saved) {
  past.k = saved;  // attnquant: off
}

// No cache, so nothing to say.
struct Plain : Module {
  Linear a{8, 8}, b{8, 8};
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, rotate(a(x)), b(x)); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(rotate(a(x))), v_bmm_quantizer(b(x)));
};
struct JoinsChannels : Module {
  Tensor forward(Tensor q, Tensor a, Tensor b) { return scaled_dot_product_attention(q, torch::cat({a, b}, -1), a); }
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(torch::cat({a, b}, -1)), v_bmm_quantizer(a));
};
struct LearnedPrefix : Module {
  Tensor prefix = register_parameter("prefix", torch::zeros({1, 4, 8}));
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return scaled_dot_product_attention(q, torch::cat({prefix, k}, 1), torch::cat({prefix, v}, 1));
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(torch::cat({prefix, k}, 1)), v_bmm_quantizer(
  }
};
