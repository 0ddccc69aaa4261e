// The new tokens are found however the cache is held, and whatever shares it.
// RUN: %rewrite %s --kv-at=cache
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::indexing::Slice;
using torch::nn::Linear;
using torch::nn::Module;

struct Pair : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, std::array<Tensor, 2>& past) {
    past[0] = torch::cat({past[0], k}, 2);
    // CHECK: past[0], k_bmm_quantizer(k)
    past[1] = torch::cat({past[1], v}, 2);
    // CHECK: past[1], v_bmm_quantizer(v)
    return scaled_dot_product_attention(q, past[0], past[1]);
    // CHECK: (q_bmm_quantizer(q), past[0], past[1]);
  }
};

struct ByLayer : Module {
  Tensor forward(Tensor q, const Tensor& k, const Tensor& v, std::vector<Tensor>& ks, std::vector<Tensor>& vs, int layer) {
    ks[layer] = torch::cat({ks[layer], k}, 2);
    // CHECK: ks[layer], k_bmm_quantizer(k)
    vs[layer] = torch::cat({vs[layer], v}, 2);
    // CHECK: vs[layer], v_bmm_quantizer(v)
    return scaled_dot_product_attention(q, ks[layer], vs[layer]);
    // CHECK: (q_bmm_quantizer(q), ks[layer], vs[layer]);
  }
};

struct FilledOnce : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor& keys, Tensor& values) {
    if (!keys.defined()) keys = k, values = v;
    // CHECK: keys = k_bmm_quantizer(k), values = v_bmm_quantizer(v);
    return scaled_dot_product_attention(q, keys, values);
    // CHECK: (q_bmm_quantizer(q), keys, values);
  }
};

struct Layer {
  Tensor k, v;
};
struct StructsByLayer : Module {
  std::vector<Layer> layers;
  Tensor forward(Tensor q, Tensor a, Tensor b, int index) {
    auto& past = layers[index];
    auto k = a.relu(), v = b.relu();
    // CHECK: auto k = k_bmm_quantizer(a.relu()), v = v_bmm_quantizer(b.relu());
    if (past.k.defined()) k = torch::cat({past.k, k}, 2), v = torch::cat({past.v, v}, 2);
    past = {k, v};
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k, v);
  }
};

struct StructOnFirstUse : Module {
  std::optional<Layer> memory;
  Tensor forward(Tensor q, Tensor x) {
    if (!memory) memory.emplace(Layer{x.relu(), x.tanh()});
    // CHECK: Layer{k_bmm_quantizer(x.relu()), v_bmm_quantizer(x.tanh())}
    return scaled_dot_product_attention(q, memory->k, memory->v);
    // CHECK: (q_bmm_quantizer(q), memory->k, memory->v);
  }
};

struct OptionalStruct : Module {
  std::optional<Layer> past;
  Tensor forward(Tensor q, Tensor x) {
    auto k = x.relu(), v = x.tanh();
    // CHECK: auto k = k_bmm_quantizer(x.relu()), v = v_bmm_quantizer(x.tanh());
    if (past) k = torch::cat({past->k, k}, 2), v = torch::cat({past->v, v}, 2);
    past = Layer{k, v};
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k, v);
  }
};

// Only the write shows that there are four axes.
struct ChannelsFirst : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v, int64_t at) {
    keys.narrow(3, at, 1).copy_(k);
    // CHECK: copy_(k_bmm_quantizer(k, "bdht"));
    values.narrow(2, at, 1).copy_(v);
    // CHECK: copy_(v_bmm_quantizer(v));
    return scaled_dot_product_attention(q, keys.transpose(1, 2).mT(), values);
    // CHECK: (q_bmm_quantizer(q), keys.transpose(1, 2).mT(), values);
  }
};

struct TwoIndices : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor rows, Tensor positions) {
    keys.index_put_({rows, Slice(), positions}, k);
    values.index_put_({rows, Slice(), positions}, v);
    return scaled_dot_product_attention(q, keys, values);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(keys), v_bmm_quantizer(values));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} could not be followed{{.*}} [kv-at-product]
  }
};

struct AllInOne : Module {
  Tensor all;
  Tensor forward(Tensor q, Tensor k, Tensor v, int64_t layer, int64_t at) {
    all.index({layer, 0, Slice(), Slice(), Slice(at, at + 1)}) = k;
    // CHECK: = k_bmm_quantizer(k);
    all.index({layer, 1, Slice(), Slice(), Slice(at, at + 1)}) = v;
    // CHECK: = v_bmm_quantizer(v);
    return scaled_dot_product_attention(q, all.index({layer, 0}), all.index({layer, 1}));
    // CHECK: (q_bmm_quantizer(q), all.index({layer, 0}), all.index({layer, 1}));
  }
};

struct Store {
  Tensor k, v;
  void push(Tensor a, Tensor b, int64_t at) {
    if (at == k.size(2)) {
      k = torch::cat({k, torch::zeros({1, 2, 4, 8})}, 2);
      v = torch::cat({v, torch::zeros({1, 2, 4, 8})}, 2);
    }
    k.narrow(2, at, 1).copy_(a);
    v.narrow(2, at, 1).copy_(b);
  }
};
struct ProjectedInTheCall : Module {
  Linear wk{8, 8}, wv{8, 8};
  Tensor forward(Tensor x, Store& store, int64_t at) {
    store.push(wk(x), wv(x), at);
    // CHECK: store.push(k_bmm_quantizer(wk(x)), v_bmm_quantizer(wv(x)), at);
    return scaled_dot_product_attention(x, store.k, store.v);
    // CHECK: (q_bmm_quantizer(x), store.k, store.v);
  }
};

// One quantizer must see the same heads for the prompt and for the cache.
struct PromptRepeatsItsOwn : Module {
  Linear wk{8, 8}, wv{8, 8};
  Tensor keys, values;
  Tensor forward(Tensor x, int64_t at) {
    auto k = wk(x), v = wv(x);
    // CHECK: auto k = k_bmm_quantizer(wk(x)), v = v_bmm_quantizer(wv(x));
    keys.narrow(2, at, x.size(2)).copy_(k);
    values.narrow(2, at, x.size(2)).copy_(v);
    if (at == 0) return scaled_dot_product_attention(x, k.repeat_interleave(4, 1), v.repeat_interleave(4, 1));
    // CHECK: (q_bmm_quantizer(x), k.repeat_interleave(4, 1), v.repeat_interleave(4, 1));
    return scaled_dot_product_attention(x, keys.repeat_interleave(4, 1), values.repeat_interleave(4, 1));
    // CHECK: (q_bmm_quantizer(x), keys.repeat_interleave(4, 1), values.repeat_interleave(4, 1));
  }
};

struct Scattered : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor where) {
    keys.scatter_(2, where, k);
    values.scatter_(2, where, v);
    return scaled_dot_product_attention(q, keys, values);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(keys), v_bmm_quantizer(values));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} computed from the cache{{.*}} [kv-at-product]
  }
};

struct Pool {
  Tensor keys() const, values() const;
};
struct OutOfSight : Module {
  Tensor forward(Tensor q, const Pool& pool) { return scaled_dot_product_attention(q, pool.keys(), pool.values()); }
  // CHECK: q_bmm_quantizer(q), k_bmm_quantizer(pool.keys()), v_bmm_quantizer(pool.values())
  // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} comes from 'keys'{{.*}} [kv-at-product]
};

struct Products : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(q, k, v); }
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
};
struct KeepsItForASubmodule : Module {
  std::shared_ptr<Products> inner = register_module("inner", std::make_shared<Products>());
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = torch::cat({keys, k}, 2);
    values = torch::cat({values, v}, 2);
    return inner->forward(q, keys, values);
    // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} the cache is kept here{{.*}} [kv-at-product]
  }
};
