// REQUIRES: runtime
// RUN: %rewrite %s --any-calls
// RUN: %run_rewritten
#include "roles.h"
using torch::Tensor;
using torch::nn::Module;

struct AcrossMethods : Module {
  Tensor weights;
  std::tuple<Tensor, int> score(const Tensor& a, const Tensor& b) { return {a.matmul(b.mT()), 8}; }
  Tensor mix(const Tensor& c) { return weights.matmul(c); }
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto [s, depth] = score(q, k);
    weights = (s / depth).softmax(-1);
    return mix(v);
  }
};

struct InLoop : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    std::vector<Tensor> heads;
    auto attend = [&q, &k](int64_t h, Tensor values) { return q.select(1, h).bmm(k.select(1, h).mT()).softmax(-1).bmm(values); };
    for (int64_t h = 0; h < q.size(1); ++h)
      heads.push_back(attend(h, v.select(1, h)));
    return torch::stack(heads, 1);
  }
};

Tensor attend(const Tensor& values, const Tensor& keys, const Tensor& queries) {
  auto s = torch::matmul(queries.permute({0, 2, 1, 3}) * 0.5, keys.permute({0, 3, 1, 2}));
  return torch::matmul(s.softmax(-1), values.mT());
}
struct InHelper : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return attend(v, k, q); }
};

struct TwoLayers : Module {
  std::shared_ptr<InHelper> first = register_module("first", std::make_shared<InHelper>());
  std::shared_ptr<InHelper> second = register_module("second", std::make_shared<InHelper>());
};

int main() {
  roles::check<AcrossMethods>();
  roles::check<InLoop>();
  const roles::Layouts layouts = {"bthd", "bdth", "bhdt"};
  roles::check<InHelper>(layouts);

  // The layers share the helper, but not their quantizers.
  TwoLayers model;
  auto x = roles::make_inputs(layouts);
  roles::enable(model, "*k_bmm_quantizer", "{num_bits: 8}", [&] {
    model.first->forward(x[0], x[1], x[2]);
    model.second->forward(x[0], x[1] * 2, x[2]);
  });
  TORCH_CHECK(torch::equal(roles::amax(*model.first, "k_bmm_quantizer"), x[1].abs().max()));
  TORCH_CHECK(torch::equal(roles::amax(*model.second, "k_bmm_quantizer"), x[1].abs().max() * 2));
}
