// REQUIRES: runtime
// RUN: %rewrite %s --any-calls
// RUN: %run_rewritten
#include "roles.h"
using torch::Tensor;
using torch::nn::Module;

struct Matmul : Module {
  torch::nn::Dropout drop = register_module("drop", torch::nn::Dropout(0.5));
  Tensor forward(Tensor q, Tensor k, Tensor v) const {
    auto s = torch::matmul(q * 0.5, k.transpose(-2, -1));
    s.masked_fill_(torch::ones({5, 7}).triu(4) == 1, -1e9);
    return torch::matmul(drop.ptr()->forward(s.softmax(-1)), v);
  }
};

struct TransposedEarlier : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto kt = k.permute({1, 2, 0});
    return torch::baddbmm(torch::zeros({1}), q, kt).softmax(2).bmm(v);
  }
};

struct ChannelsFirst : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return torch::bmm(v, torch::bmm(k.transpose(1, 2), q).softmax(1));
  }
};

struct Matrices : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto e = torch::addmm(torch::zeros({1}), q, k.t()).exp();
    return e.mm(v) / e.sum(1, true);
  }
};

struct Sdpa : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return torch::scaled_dot_product_attention(q, k, v); }
};

struct Einsum : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::einsum("bkd,bqhd->bhqk", {k, q});
    return torch::einsum("bdhk,bhqk->bqhd", {v, s.softmax(-1)});
  }
};

struct ExtraProducts : Module {
  Tensor table = register_parameter("table", torch::randn({7, 8}));
  Tensor mix = register_parameter("mix", torch::randn({3, 3}));
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::ones({5, 8}).matmul(table.t()) + q.matmul(k.mT());
    auto p = torch::einsum("bhij,hg->bgij", {s, mix}).softmax(-1);
    return (p.matmul(table) + p.matmul(v)).matmul(table.t());
  }
};

int main() {
  roles::check<Matmul>();
  roles::check<TransposedEarlier>({"btd", "tbd", "btd"});
  roles::check<ChannelsFirst>({"bdt", "bdt", "bdt"});
  roles::check<Matrices>({"td", "td", "td"});
  roles::check<Sdpa>();
  roles::check<Einsum>({"bthd", "btd", "bdht"});
  roles::check<ExtraProducts>();

  // Axis 1 is the heads, wherever the equation puts them.
  Einsum einsum;
  auto x = roles::make_inputs({"bthd", "btd", "bdht"});
  roles::enable(einsum, "*[qv]_bmm_quantizer", "{num_bits: 8, axis: 1}", [&] { einsum.forward(x[0], x[1], x[2]); });
  TORCH_CHECK(torch::equal(roles::amax(einsum, "q_bmm_quantizer").flatten(), x[0].abs().amax({0, 1, 3})));
  TORCH_CHECK(torch::equal(roles::amax(einsum, "v_bmm_quantizer").flatten(), x[2].abs().amax({0, 1, 3})));
}
