// RUN: %rewrite %s --kv-at=cache
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

using namespace torch::indexing;
using at::scaled_dot_product_attention;

Tensor rotate(const Tensor& x) { return x * x.cos(); }
Tensor repeat(const Tensor& x) { return x.unsqueeze(2).expand({1, 2, 4, 9, 8}).reshape({1, 8, 9, 8}); }

struct Concatenated : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = keys.defined() ? torch::cat({keys, k}, 2) : k;
    // CHECK: torch::cat({keys, k_bmm_quantizer(k)}, 2) : k_bmm_quantizer(k);
    values = torch::cat({values, v}, -2);
    // CHECK: torch::cat({values, v_bmm_quantizer(v)}, -2);
    return q.matmul(repeat(keys).mT()).softmax(-1).matmul(values.repeat_interleave(4, 1));
    // CHECK: q_bmm_quantizer(q).matmul(repeat(keys).mT()).softmax(-1).matmul(values.
  }
  // CHECK: q_bmm_quantizer{*this, "q_bmm_quantizer"};
  // CHECK-NEXT: k_bmm_quantizer{*this, "k_bmm_quantizer", attnquant::Placement::kCache};
};

// The first step has no past, so the wrap goes where k is made.
struct PastFromCaller : Module {
  torch::nn::Linear project{8, 8};
  std::tuple<Tensor, Tensor, Tensor> forward(Tensor x, std::optional<std::pair<Tensor, Tensor>> past) {
    auto k = rotate(project(x));
    // CHECK: auto k = k_bmm_quantizer(rotate(project(x)));
    auto v = project(x).view({1, 2, -1, 8});
    // CHECK: auto v = v_bmm_quantizer(project(x).view({1, 2, -1, 8}));
    if (past) {
      k = torch::cat({past->first, k}, 2);
      v = torch::cat({past->second, v}, 2);
    }
    return {scaled_dot_product_attention(rotate(x), k, v), k, v};
    // CHECK: (q_bmm_quantizer(rotate(x)), k, v)
  }
};

// Here k and v have no expression of their own on the first step.
std::pair<Tensor, Tensor> rotate_both(Tensor q, Tensor k) { return {rotate(q), rotate(k)}; }
struct FromTuple : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    std::tie(q, k) = rotate_both(q, k);
    // CHECK: {{^    }}k = k_bmm_quantizer(k);
    // CHECK-NEXT: {{^    }}v = v_bmm_quantizer(v);
    // CHECK-NEXT: if (keys.defined()) {
    if (keys.defined()) {
      k = torch::cat({keys, k}, 2);
      v = torch::cat({values, v}, 2);
    }
    keys = k;
    values = v;
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k, v);
  }
};

struct Cache {
  Tensor k_ = torch::empty({1, 2, 4096, 8}), v_ = torch::empty({1, 2, 4096, 8});
  void put(const Tensor& k, const Tensor& v, int64_t at) {
    k_.slice(2, at, at + k.size(2)).copy_(k);
    v_.index_put_({Slice(), Slice(), Slice(at, at + v.size(2))}, v);
  }
  Tensor keys() const { return k_; }
};
struct InCacheClass : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Cache& cache, int64_t at) {
    cache.put(rotate(k), v, at);
    // CHECK: cache.put(k_bmm_quantizer(rotate(k)), v_bmm_quantizer(v), at);
    return scaled_dot_product_attention(q, cache.keys().slice(2, 0, at + 1), cache.v_.narrow(2, 0, at + 1));
    // CHECK: (q_bmm_quantizer(q), cache.keys()
  }
};

struct Growing {
  Tensor k, v;
  std::pair<Tensor, Tensor> update(const Tensor& a, const Tensor& b) {
    k = k.defined() ? torch::cat({k, a}, 2) : a;
    v = v.defined() ? torch::cat({v, b}, 2) : b;
    return {k, v};
  }
};
struct OptionalCache : Module {
  Tensor forward(Tensor x, Tensor y, Growing* cache) {
    auto [q, k] = rotate_both(x, x);
    auto v = y.relu();
    // CHECK: auto v = v_bmm_quantizer(y.relu());
    // CHECK: k = k_bmm_quantizer(k);
    if (cache)
      std::tie(k, v) = cache->update(k, v);
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k, v);
  }
};

// One method writes, another reads, and the cache has tokens before heads.
struct TokenMajor : Module {
  Tensor keys, values;
  void write(Tensor k, Tensor v, Tensor rows) {
    keys.index_copy_(1, rows, k);
    // CHECK: keys.index_copy_(1, rows, k_bmm_quantizer(k, "bthd"));
    values.select(1, 3) = v;
    // CHECK: values.select(1, 3) = v_bmm_quantizer(v, "bhd");
  }
  Tensor forward(Tensor q) { return scaled_dot_product_attention(q, keys.permute({0, 2, 1, 3}), values.permute({0, 2, 1, 3})); }
  // CHECK: (q_bmm_quantizer(q), keys.permute
};

// Changing the placement of rewritten code is an error, either way.
// RUN: cd %t && not %attnquant --root=. -i placed.cpp -- %flags 2>&1 | FileCheck %s --check-prefix=BACK
// BACK: error: this code was rewritten with --kv-at=cache [kv-at-changed]
// BACK-NEXT: note: run with --revert first
// RUN: %attnquant --root=. --revert -i placed.cpp -- %flags
// RUN: %attnquant --root=. -i placed.cpp -- %flags 2>&1 | FileCheck %s --check-prefix=MENTION
// MENTION-COUNT-6: remark: k comes from a cache{{.*}} [kv-cache]
// RUN: not %attnquant --root=. --kv-at=cache -i placed.cpp -- %flags 2>&1 | FileCheck %s --check-prefix=FORTH
// FORTH: error: this code was rewritten with --kv-at=product [kv-at-changed]
