// Classes that register their children with one Module get different names. No others do.
// RUN: %rewrite %s
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using torch::nn::Module;

struct Self : virtual Module { Tensor self(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
struct Cross : virtual Module { Tensor cross(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x))
struct Apart : virtual Module { Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
template <typename... Parts> struct All : Parts... {};
All<Self, Cross> both;

template <typename Base> struct Mixin : Base { Tensor g(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x))
struct Core : Module { Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
Mixin<Core> named;

// A class that is no Module has quantizers of its own, and so has one with its own Module.
struct Loose { Tensor h(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
struct Separate : Module { Tensor g(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
struct Three : Core, Separate, Loose {};

template <int N> struct Stage : virtual Module { Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
struct Stages : Stage<0>, Stage<1> {};
// DIAG: warning: 'Stage' is not quantized: two of its instantiations would share {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{.*}} note: they are bases of one module here
