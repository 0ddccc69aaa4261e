// RUN: %rewrite %s --ops=attention,linear
// A wrap passes a temporary, and needs its member. Where that would show, there is none.
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::nn::Module;

Tensor take(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(q, k, v); }

struct Moves : Module {
  Tensor kept;
  bool read_later(Tensor q, Tensor k, Tensor v) {
    if (is_training()) take(q, std::move(k), v);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} its k would no longer empty{{.*}} [cannot-wrap]
    return k.defined();
  }
  Tensor member(Tensor q, Tensor k) { return take(q, k, static_cast<Tensor&&>(kept)); }
  // DIAG: :[[@LINE-1]]:{{.*}} its v would no longer empty{{.*}} [cannot-wrap]
  Tensor callers(Tensor&& q, Tensor k) { return take(std::move(q), k, k); }
  // DIAG: :[[@LINE-1]]:{{.*}} its q would no longer empty{{.*}} [cannot-wrap]
  template <class T> Tensor forwarded(T&& q, Tensor k) { return take(std::forward<T>(q), k, k); }
  // DIAG: :[[@LINE-1]]:{{.*}} its q would no longer empty{{.*}} [cannot-wrap]
  Tensor aliased(Tensor q, Tensor k) {
    Tensor& same = q;
    take(std::move(q), k, k);
    // DIAG: :[[@LINE-1]]:{{.*}} its q would no longer empty{{.*}} [cannot-wrap]
    return same;
  }
};

struct MovesUnseen : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    q = take(std::move(q), std::move(k), std::move(v));
    // CHECK: take(q_bmm_quantizer(std::move(q)), k_bmm_quantizer(std::move(k)), v_bmm_quantizer(std::move(v)))
    return q;
  }
};

Tensor pick(const Tensor& q, const Tensor& k, const Tensor& v) { return scaled_dot_product_attention(q, k, v); }
template <class T> Tensor pick(const Tensor& q, T&& k, const Tensor&) { return q; }
struct Overloads : Module {
  Tensor forward(const Tensor& q, const Tensor& k) { return pick(q, k, k); }
  // DIAG: :[[@LINE-1]]:{{.*}} its k would select an overload{{.*}} [cannot-wrap]
};

namespace lvalues { Tensor score(const Tensor& q, const Tensor& k) { return q.matmul(k.mT()); } }
namespace rvalues { Tensor score(Tensor&& q, const Tensor& k) { return q + k; } }
using namespace lvalues;
using namespace rvalues;
template <class T> Tensor pass_on(T&& q, const Tensor& k) { return score(std::forward<T>(q), k); }
Tensor compare(const Tensor& q, const Tensor& k, const Tensor& v) {
  if (&k == &v) puts("shared");
  return scaled_dot_product_attention(q, k, v);
}
struct Identities : Module {
  Tensor used(Tensor q, Tensor k) { return score(q, k).softmax(-1).matmul(k); }
  // DIAG: :[[@LINE-1]]:{{.*}} its q would select an overload{{.*}} [cannot-wrap]
  Tensor forwarded(Tensor q, Tensor k) { return pass_on(q, k).softmax(-1).matmul(k); }
  // DIAG: :[[@LINE-1]]:{{.*}} its q would show in the helper{{.*}} [cannot-wrap]
  Tensor addressed(Tensor q, Tensor k) { return compare(q, k, k); }
  // DIAG: :[[@LINE-1]]:{{.*}} its k would show in the helper{{.*}} [cannot-wrap]
};

struct Reassigns : Module {
  Tensor keys;
  Tensor grow(Tensor x) { return keys = torch::cat({keys, x}); }
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, keys, grow(x)); }
  // DIAG: :[[@LINE-1]]:{{.*}} its k would miss an assignment{{.*}} [cannot-wrap]
};

#define TEXT(...) #__VA_ARGS__
#define TRACE(value) (puts(TEXT(value)), (value))
#define PASS(value) (value)
struct Stringizes : Module {
  Tensor forward(Tensor x) { return PASS(TRACE(scaled_dot_product_attention(x, x, x))); }
  // DIAG: :[[@LINE-1]]:{{.*}} the text that a macro makes{{.*}} [cannot-wrap]
};
struct Passes : Module {
  Tensor forward(Tensor x) { return PASS(scaled_dot_product_attention(x, x, x)); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
};

struct LayerInInitializer : Module {
  torch::nn::Linear layer{8, 8};
  int64_t width = measure();
  int64_t measure() { return layer(torch::ones({8})).numel(); }
  // DIAG: :[[@LINE-1]]:{{.*}} a member initializer runs it{{.*}} [cannot-attach]
};

struct Sized : Module { explicit Sized(int64_t) {} };
struct InBaseArgument : Sized {
  InBaseArgument() : Sized(forward(torch::ones({2, 2})).numel()) {}
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // DIAG: :[[@LINE-1]]:{{.*}} [cannot-attach]
};

template <class D> struct WarmsUp : Module {
  WarmsUp() { static_cast<D*>(this)->forward(torch::ones({2, 2})); }
};
struct FromBase : WarmsUp<FromBase> {
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // DIAG: :[[@LINE-1]]:{{.*}} [cannot-attach]
};

struct InBody : Module {
  InBody() { forward(torch::ones({2, 2})); }
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
};
