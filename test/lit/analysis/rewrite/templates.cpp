// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

template <typename Scalar> struct Typed : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::matmul(q * Scalar(0.5), k.transpose(-2, -1));
    // CHECK: torch::matmul(q_bmm_quantizer(q * Scalar(0.5)), k_bmm_quantizer(k).transpose(-2, -1));
    return s.softmax(-1).matmul(v);
    // CHECK: .matmul(v_bmm_quantizer(v));
  }
};
template struct Typed<float>;
template struct Typed<at::Half>;

template <typename Derived> struct Layer : torch::nn::Cloneable<Derived> {
  torch::nn::Softmax normalize{-1};
  torch::nn::Linear project{8, 8};
  Tensor scale(Tensor s) const { return s / 8; }
};

template <int Heads> struct DependentBase : Layer<DependentBase<Heads>> {
  void reset() override {}
  // CHECK: void reset() override {q_bmm_quantizer.attach(*this, "q_bmm_quantizer"); k_bmm
  Tensor forward(Tensor x) {
    std::vector<Tensor> heads;
    for (auto part : this->project(x).chunk(Heads, -1)) {
      auto p = this->normalize(this->scale(part.matmul(x.mT())));
      // CHECK: this->scale(q_bmm_quantizer(part).matmul(k_bmm_quantizer(x).mT()))
      heads.push_back(torch::matmul(p, x));
      // CHECK: torch::matmul(p, v_bmm_quantizer(x))
    }
    return torch::cat(heads);
  }
};
template struct DependentBase<2>;

// The derived class has the reset() that clone() calls.
template <typename Derived> struct SharedCore : torch::nn::Cloneable<Derived> {
  Tensor forward(Tensor x) { return at::scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
};
struct Concrete : SharedCore<Concrete> {
  void reset() override {
    // CHECK: this->q_bmm_quantizer.attach(*this, "q_bmm_quantizer");
  }
};

template <typename Base> struct Mixin : Base {
  template <typename T> T forward(const T& q, const T& k, const T& v) {
    return torch::bmm(q.bmm(k.transpose(1, 2)).softmax(-1), v);
    // CHECK: torch::bmm(q_bmm_quantizer(q).bmm(k_bmm_quantizer(k).transpose(1, 2)).softmax(-1), v_bmm_quantizer(v));
  }
};
Tensor use(Tensor x) { return Mixin<Module>().forward(x, x, x); }

template <typename T> struct Unqualified : Module {
  T forward(T q, T k, T v) { return matmul(softmax(matmul(q, k.mT()), -1), v); }
  // CHECK: matmul(softmax(matmul(q_bmm_quantizer(q), k_bmm_quantizer(k).mT()), -1), v_bmm_quantizer(v));
};
template struct Unqualified<Tensor>;
