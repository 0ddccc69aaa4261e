// Each token passes its quantizer once, whichever way it takes.
// RUN: %rewrite %s --kv-at=cache
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::indexing::Slice;
using torch::nn::Linear;
using torch::nn::Module;

struct NewestFirst : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = keys.defined() ? torch::cat({k, keys}, 2) : k;
    // CHECK: torch::cat({k_bmm_quantizer(k), keys}, 2) : k_bmm_quantizer(k);
    values = torch::cat({v, values}, 2);
    // CHECK: torch::cat({v_bmm_quantizer(v), values}, 2);
    return scaled_dot_product_attention(q, keys, values);
    // CHECK: (q_bmm_quantizer(q), keys, values);
  }
};

// The first step shows which parameter is the new one.
struct NewestFirstFromCaller : Module {
  std::array<Tensor, 3> forward(Tensor old_k, Tensor old_v, Tensor q, Tensor k, Tensor v) {
    // CHECK: k = k_bmm_quantizer(k);
    // CHECK-NEXT: v = v_bmm_quantizer(v);
    if (old_k.defined()) {
      k = torch::cat({k, old_k}, 2);
      v = torch::cat({v, old_v}, 2);
    }
    return {scaled_dot_product_attention(q, k, v), k, v};
    // CHECK: (q_bmm_quantizer(q), k, v)
  }
};

struct SelfOrCross : Module {
  Linear wk{8, 8}, wv{8, 8};
  Tensor forward(Tensor x, std::optional<Tensor> memory, std::map<const void*, Tensor>& kept) {
    Tensor k, v;
    if (memory && kept.count(&wk)) {
      k = kept[&wk];
      v = kept[&wv];
    } else {
      k = wk(memory ? *memory : x);
      // CHECK: k = k_bmm_quantizer(wk(memory ? *memory : x));
      v = wv(memory ? *memory : x);
      // CHECK: v = v_bmm_quantizer(wv(memory ? *memory : x));
      if (!memory && kept.count(&wk)) {
        k = torch::cat({kept[&wk], k}, 1);
        v = torch::cat({kept[&wv], v}, 1);
      }
      kept[&wk] = k;
      kept[&wv] = v;
    }
    return scaled_dot_product_attention(x, k, v);
    // CHECK: (q_bmm_quantizer(x), k, v)
  }
};

struct Rows {
  Tensor k, v, where;
  std::tuple<Tensor, Tensor> put(const Tensor& a, const Tensor& b) {
    k.index_put_({Slice(), Slice(), where}, a);
    v.index_put_({Slice(), Slice(), where}, b);
    return {k, v};
  }
};
// The tokens reach the product through the cache and around it.
struct MayHaveCache : Module {
  Linear wk{8, 8}, wv{8, 8};
  std::optional<Rows> rows;
  Tensor forward(Tensor q, std::optional<Tensor> x) {
    Tensor k, v;
    if (x) {
      k = wk(*x);
      // CHECK: k = k_bmm_quantizer(wk(*x));
      v = wv(*x);
      // CHECK: v = v_bmm_quantizer(wv(*x));
      if (rows)
        std::tie(k, v) = rows->put(k, v);
    } else {
      k = rows->k;
      v = rows->v;
    }
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k, v)
  }
};

Tensor rotate_in_parts(const Tensor& x) {
  Tensor out = torch::empty_like(x);
  out.slice(-1, 0, 4) = x.slice(-1, 4, 8).neg();
  out.slice(-1, 4, 8) = x.slice(-1, 0, 4);
  return out;
}
struct AfterScratch : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v, int64_t at) {
    k = rotate_in_parts(k);
    keys.narrow(2, at, 1).copy_(k);
    // CHECK: .copy_(k_bmm_quantizer(k));
    values.narrow(2, at, 1).copy_(v);
    // CHECK: .copy_(v_bmm_quantizer(v));
    return scaled_dot_product_attention(q, keys.narrow(2, 0, at + 1) * 0.5, values.narrow(2, 0, at + 1));
    // CHECK: (q_bmm_quantizer(q), keys.narrow
  }
};

struct Roomy {
  Tensor k = torch::zeros({1, 2, 4, 8}), v = torch::zeros({1, 2, 4, 8});
  void push(Tensor a, Tensor b, int64_t at) {
    if (at == k.size(2)) {
      k = torch::cat({k, torch::zeros_like(k)}, 2);
      v = torch::cat({v, torch::zeros_like(v)}, 2);
    }
    k.narrow(2, at, 1).copy_(a);
    v.narrow(2, at, 1).copy_(b);
  }
};
struct GrownByZeros : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Roomy& cache, int64_t at) {
    cache.push(k, v, at);
    // CHECK: cache.push(k_bmm_quantizer(k), v_bmm_quantizer(v), at);
    return scaled_dot_product_attention(q, cache.k.narrow(2, 0, at + 1), cache.v.narrow(2, 0, at + 1));
    // CHECK: (q_bmm_quantizer(q), cache.k
  }
};

struct TokensFirst : Module {
  Tensor keys, values;
  static Tensor widen(Tensor x) { return x.unsqueeze(3).expand({1, -1, 2, 2, 8}).reshape({1, -1, 4, 8}).transpose(1, 2); }
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = torch::cat({keys, k}, 1);
    // CHECK: k_bmm_quantizer(k, "bthd")
    values = torch::cat({values, v}, 1);
    // CHECK: v_bmm_quantizer(v, "bthd")
    return scaled_dot_product_attention(q, widen(keys), widen(values));
    // CHECK: (q_bmm_quantizer(q), widen(keys)
  }
};

struct Past {
  Past(const Tensor& first, const Tensor& second) : k(first), v(second) {}
  Tensor k, v;
};
struct BehindPointer : Module {
  Linear wk{8, 8}, wv{8, 8};
  Tensor forward(Tensor x, std::unique_ptr<Past>& past) {
    Tensor k = wk(x), v = wv(x);
    // CHECK: Tensor k = k_bmm_quantizer(wk(x)), v = v_bmm_quantizer(wv(x));
    if (past) {
      k = torch::cat({past->k, k}, 1);
      v = torch::cat({past->v, v}, 1);
    }
    past = std::make_unique<Past>(k, v);
    return scaled_dot_product_attention(x, k, v);
    // CHECK: (q_bmm_quantizer(x), k, v)
  }
};

// A temporary cannot initialize the reference.
struct ThroughReference : Module {
  Tensor old_k, old_v;
  Tensor forward(Tensor x) {
    auto parts = x.chunk(3, -1);
    Tensor& k = parts[1];
    Tensor v = parts[2];
    // CHECK: Tensor v = v_bmm_quantizer(parts[2]);
    // CHECK: k = k_bmm_quantizer(k);
    if (old_k.defined()) {
      k = torch::cat({old_k, k}, 1);
      v = torch::cat({old_v, v}, 1);
    }
    old_k = k;
    old_v = v;
    return scaled_dot_product_attention(parts[0], k, v);
    // CHECK: (q_bmm_quantizer(parts[0]), k, v)
  }
};

struct OneTensor : Module {
  Tensor both;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    both = torch::cat({both, torch::stack({k, v})}, -2);
    // CHECK: torch::stack({k_bmm_quantizer(k), v_bmm_quantizer(v)})
    return scaled_dot_product_attention(q, both[0], both[1]);
    // CHECK: (q_bmm_quantizer(q), both[0], both[1])
  }
};

// A prefill does not read the cache.
struct TwoSites : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v, int64_t at) {
    keys.narrow(2, at, k.size(2)).copy_(k);
    // CHECK: .copy_(k_bmm_quantizer(k));
    values.narrow(2, at, k.size(2)).copy_(v);
    // CHECK: .copy_(v_bmm_quantizer(v));
    if (at == 0)
      return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
    return q.matmul(keys.mT()).softmax(-1).matmul(values);
    // CHECK: q_bmm_quantizer(q).matmul(keys.mT())
  }
  // CHECK: k_bmm_quantizer{*this, "k_bmm_quantizer", attnquant::Placement::kCache};
};

struct ReadsBeforeItWrites : Module {
  Tensor keys, values;
  Tensor forward(Tensor q) { return scaled_dot_product_attention(q, keys, values); }
  // CHECK: (q_bmm_quantizer(q), keys, values)
  void remember(Tensor k, Tensor v) { keys = k, values = v; }
  // CHECK: keys = k_bmm_quantizer(k), values = v_bmm_quantizer(v);
};

// Two caches of one type are two sites.
struct Pair {
  Tensor k, v;
};
struct TwoCaches : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Pair& near, Pair& far) {
    near.k = torch::cat({near.k, k.cos()}, 2);
    near.v = torch::cat({near.v, v.cos()}, 2);
    // CHECK: near.k, k_bmm_quantizer(k.cos())
    // CHECK: near.v, v_bmm_quantizer(v.cos())
    q = scaled_dot_product_attention(q, near.k, near.v);
    // CHECK: (q_bmm_quantizer(q), near.k
    far.k = torch::cat({far.k, k.sin()}, 2);
    far.v = torch::cat({far.v, v.sin()}, 2);
    // CHECK: far.k, site2_k_bmm_quantizer(k.sin())
    // CHECK: far.v, site2_v_bmm_quantizer(v.sin())
    return scaled_dot_product_attention(q, far.k, far.v);
    // CHECK: (site2_q_bmm_quantizer(q), far.k
  }
};
