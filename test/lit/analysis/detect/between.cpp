// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

namespace F = torch::nn::functional;

struct Everything : Module {
  torch::nn::Dropout drop{0.1};
  Tensor forward(Tensor q, Tensor k, Tensor mask, Tensor alibi, Tensor x) {
    Tensor s, p;
    q = q * 0.5;
    s = torch::matmul(q, k.mT());
    // CHECK: torch::matmul(q_bmm_quantizer(q), k_bmm_quantizer(k).mT());
    TORCH_CHECK(s.size(0) > 0, "empty: ", s.sizes());
    s.div_(8).add_(alibi);
    s += alibi;
    s = torch::tanh(s / 30) * 30;
    if (mask.defined())
      s = s.masked_fill(mask == 0, -1e9);
    s = s.view({-1, 3, s.size(-2), s.size(-1)});
    if (is_training())
      p = drop(torch::softmax(s.to(torch::kFloat), -1).to(q.dtype()));
    else
      p = drop->forward(F::softmax(s, F::SoftmaxFuncOptions(-1)));
    p = F::dropout(torch::nan_to_num(p * mask), F::DropoutFuncOptions().p(0.1));
    p = p / p.sum(-1, true);
    auto v = x.relu();
    try {
      return torch::matmul(p, v);
      // CHECK: torch::matmul(p, v_bmm_quantizer(v));
    } catch (const c10::Error&) {
      return v;
    }
  }
};

struct OneVariable : Module {
  torch::nn::Softmax gate{-1};
  Tensor forward(Tensor x, Tensor k, Tensor v) {
    x = torch::matmul(x, k.mT());
    // CHECK: torch::matmul(q_bmm_quantizer(x), k_bmm_quantizer(k).mT());
    x = gate(x);
    x = torch::matmul(x, v);
    // CHECK: torch::matmul(x, v_bmm_quantizer(v));
    return x;
  }
};

struct ExpOverSum : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = q.matmul(k.mT());
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT());
    auto e = (s - std::get<0>(s.max(-1, true))).exp();
    return (e / (e.sum(-1, true) + 1e-6)).matmul(v);
    // CHECK: .matmul(v_bmm_quantizer(v));
  }
};

struct DividedAfterwards : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = q.matmul(k.mT());
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT());
    Tensor alias = s;
    alias.exp_();
    return s.matmul(v) / s.sum(-1, true);
    // CHECK: s.matmul(v_bmm_quantizer(v))
  }
};

struct InLogSpace : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = q.matmul(k.mT());
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT());
    return torch::exp(s - s.logsumexp(-1, true)).matmul(v);
    // CHECK: .matmul(v_bmm_quantizer(v));
  }
};

// The tables of positions are neither keys nor values.
struct RelativePositions : Module {
  Tensor key_table, value_table;
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor positions) {
    auto s = torch::matmul(q, key_table.mT()) + torch::matmul(q, k.mT());
    // CHECK: torch::matmul(q, key_table.mT()) + torch::matmul(q_bmm_quantizer(q), k_bmm_quantizer(k).mT());
    auto p = (s + torch::matmul(q, positions.mT())).softmax(-1);
    return torch::matmul(p, value_table) + torch::matmul(p, v);
    // CHECK: torch::matmul(p, value_table) + torch::matmul(p, v_bmm_quantizer(v));
  }
};

struct TalkingHeads : Module {
  Tensor before, after;
  torch::nn::Linear mix{3, 3};
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::einsum("bhij,hg->bgij", {q.matmul(k.mT()), before});
    // CHECK: {q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT()), before});
    auto p = s.softmax(-1).permute({0, 2, 3, 1});
    return mix(p.matmul(after)).permute({0, 3, 1, 2}).matmul(v);
    // CHECK: mix(p.matmul(after)).permute({0, 3, 1, 2}).matmul(v_bmm_quantizer(v));
  }
};

struct CachedAndGrouped : Module {
  Tensor keys, values;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    keys = keys.defined() ? torch::cat({keys, k}, 2) : k;
    values.index_put_({torch::indexing::Ellipsis}, v);
    auto p = q.matmul(keys.repeat_interleave(4, 1).mT()).softmax(-1);
    // DIAG: :[[@LINE-1]]:{{.*}} remark: k comes from a cache{{.*}} [kv-cache]
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} [scaled-operand]
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(keys.repeat_interleave(4, 1)).mT())
    return p.matmul(values.slice(2, 0, 9));
    // CHECK: p.matmul(v_bmm_quantizer(values.slice(2, 0, 9)));
  }
};

struct TypeErasedLayers : Module {
  torch::nn::AnyModule drop;
  torch::nn::Sequential weigh{torch::nn::Softmax(-1), torch::nn::Dropout(0.1)};
  TypeErasedLayers() { drop = register_module("drop", torch::nn::Dropout(0.1)); }
  Tensor forward(Tensor q, Tensor k, Tensor v) { return drop.forward(weigh->forward(q.bmm(k.mT()))).bmm(v); }
  // CHECK: q_bmm_quantizer(q).bmm(k_bmm_quantizer(k).mT()))).bmm(v_bmm_quantizer(v));
};

struct OnlineSoftmax : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor top, Tensor total, Tensor y) {
    for (int64_t j = 0; j < k.size(2); j += 4) {
      auto s = q.matmul(k.narrow(2, j, 4).mT());
      // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k.narrow(2, j, 4)).mT());
      auto next = torch::max(top, s.amax(-1, true));
      auto e = (s - next).exp(), shrink = (top - next).exp();
      total = total * shrink + e.sum(-1, true);
      y = y * shrink + e.matmul(v.narrow(2, j, 4));
      // CHECK: e.matmul(v_bmm_quantizer(v.narrow(2, j, 4)));
      top = next;
    }
    return y / total;
  }
};
