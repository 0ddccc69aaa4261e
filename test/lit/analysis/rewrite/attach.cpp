// An assignment attaches the quantizers on every way out that follows a copy.
// RUN: %rewrite %s --any-calls
// RUN: %attnquant --root=%t --check --strict --exclude-class=InReturn %t/attach.cpp -- %flags
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::nn::Module;

struct Branches : Module {
  Branches& operator=(const Branches& other) {
    if (this == &other) return *this;
    // CHECK: if (this == &other) return *this;
    if (other.is_training()) {
      Module::operator=(other);
      return *this;
      // CHECK: Module::operator=(other);
      // CHECK-NEXT: q_bmm_quantizer.attach(
      // CHECK: return *this;
      // CHECK-NOT: attach
      // CHECK: } else {
      // CHECK-NOT: attach
      // CHECK: }
    } else {
      return *this;
    }
  }
  // CHECK-NOT: attach
  // CHECK: Tensor f(
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};

struct Unbraced : Module {
  int n = 0;
  void operator=(const Unbraced& other) {
    static_cast<Module&>(*this) = other;
    if (other.n == 0) return;
    // CHECK: v_bmm_quantizer.attach(*this, "v_bmm_quantizer");
    // CHECK-NEXT: if (other.n == 0) return;
    switch (n = other.n) {
      case 1: return;
      // CHECK: case 1: q_bmm_quantizer.attach({{.*}}); return;
    }
    // CHECK: v_bmm_quantizer.attach(*this, "v_bmm_quantizer");
    // CHECK-NEXT: }
  }
  Unbraced& operator=(Unbraced&& other) { *this = other; return *this; }
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};

struct InReturn : Module {
  InReturn& assign(const InReturn& other) { Module::operator=(other); return *this; }
  InReturn& operator=(const InReturn& other) { return assign(other); }
  // DIAG: warning: 'InReturn' is not quantized: {{.*}} [cannot-attach]
  // DIAG-NEXT: :[[@LINE-2]]:{{.*}} note: no statement fits between the copy and this return
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
