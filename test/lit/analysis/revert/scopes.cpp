// --revert tells from tokens alone whose member a name is.
// RUN: %rewrite %s --any-calls
// RUN: cd %t && %attnquant --root=. --revert --print --class='^second::' scopes.cpp | FileCheck %s --check-prefix=ONE
// RUN: echo 'bool on(const first::Twin& twin) { return twin.q_bmm_quantizer.is_enabled(); }' >> scopes.cpp
// RUN: not %attnquant --root=. --revert -i scopes.cpp 2>&1 | FileCheck %s --check-prefix=USED --implicit-check-not=warning:
#include <torch/torch.h>
#include <attnquant/attnquant.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::nn::Module;

struct Outer {
  struct { Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } } unnamed;
};
struct Aggregate { double scale; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
struct Holder { Aggregate a{.scale = 1}; };

namespace first { struct Twin : Module { Tensor f(Tensor x); }; }
namespace second { struct Twin : Module { Tensor f(Tensor x); }; }
Tensor first::Twin::f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
namespace second { auto Twin::f(Tensor x) -> Tensor { return scaled_dot_product_attention(x, x, x); } }
// ONE: {{^}}Tensor first::Twin::f(Tensor x) { return scaled_dot_product_attention(q_bmm_
// ONE-NEXT: { return scaled_dot_product_attention(x, x, x); }
// USED: warning: 'first::Twin' is not reverted

template <typename T> struct MHA : torch::nn::Cloneable<T> {
  int a, b;
  explicit MHA(Tensor x);
  template <typename U> Tensor f(U x) const;
};
template <typename T> MHA<T>::MHA(Tensor x) : a{1}, b{2} { scaled_dot_product_attention(x, x, x); }
template <typename T> using Base = MHA<T>;
struct Aliased : Base<Aliased> { void reset() override {} };

#define MODULE(name) struct name : Module
MODULE(ByMacro) { Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };

struct Arms : Module {
#ifdef WITH_MASK
  Tensor f(Tensor x, Tensor mask) {
#else
  Tensor f(Tensor x) {
#endif
    struct Local { Tensor g(Tensor y) { return scaled_dot_product_attention(y, y, y); } };
    return scaled_dot_product_attention(x, x, x);
  }
};

struct ByHand : Module {
  attnquant::TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  Tensor f(Tensor x);
  Tensor context_quantizer(Tensor x) { return x; }
  void set_up_quantizers(Tensor x) { context_quantizer(x); }
  void g(Tensor x) { set_up_quantizers(x); }
};
Tensor ByHand::f(Tensor x) { return scaled_dot_product_attention(x, k_bmm_quantizer(x), x); }
Tensor round(Tensor x, const attnquant::TensorQuantizer& v_bmm_quantizer) { return v_bmm_quantizer(x); }
// REPORT-COUNT-9: "status": "rewritten"
