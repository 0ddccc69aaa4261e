// RUN: not %attnquant --root %S --check --strict %s -- %flags 2>&1 | FileCheck %s --implicit-check-not=warning:
// Every run checks the wraps that are there. None of these classes needs an edit.
#include <attnquant/attnquant.h>
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;

struct Rewritten : torch::nn::Module {
  // Added by attnquant.
  attnquant::TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
  attnquant::TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  attnquant::TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
};

struct StaleLayout : Rewritten {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return q_bmm_quantizer(q).matmul(k_bmm_quantizer(k, "...dt").mT()).softmax(-1).matmul(v_bmm_quantizer(v));
    // CHECK: :[[@LINE-1]]:{{.*}} warning: this call takes the layout to be "...dt", but the tensor has "...td" [wrap-mismatch]
  }
};

struct MissingLayout : Rewritten {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    k = k_bmm_quantizer(k);
    // CHECK: :[[@LINE-1]]:{{.*}} warning: {{.*}} but the tensor has "bthd" [wrap-mismatch]
    return scaled_dot_product_attention(q_bmm_quantizer(q), k.permute({0, 2, 1, 3}) * 2, v_bmm_quantizer(v));
  }
};

struct TransposedLater : Rewritten {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    k = k_bmm_quantizer(k);
    // CHECK: :[[@LINE-1]]:{{.*}} warning: this call takes the layout to be "...td"{{.*}} [wrap-mismatch]
    return scaled_dot_product_attention(q_bmm_quantizer(q), k.transpose(1, 2), v_bmm_quantizer(v));
  }
};

struct Twice : Rewritten {
  Tensor forward(Tensor q, Tensor k, Tensor v, bool early) {
    if (early) k = k_bmm_quantizer(k);
    return scaled_dot_product_attention(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
    // CHECK: :[[@LINE-1]]:{{.*}} warning: this tensor has passed the same quantizer already [wrap-mismatch]
  }
};

struct Traded : Rewritten {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return scaled_dot_product_attention(v_bmm_quantizer(q), k_bmm_quantizer(k), q_bmm_quantizer(v));
    // CHECK: :[[@LINE-1]]:{{.*}} warning: q passes 'v_bmm_quantizer', the quantizer of another role [wrap-mismatch]
    // CHECK: :[[@LINE-2]]:{{.*}} warning: v passes 'q_bmm_quantizer'
  }
};

struct Merged : Rewritten {
  Tensor forward(Tensor x, Tensor y) {
    x = scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
    return scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(y), v_bmm_quantizer(y));
    // CHECK: :[[@LINE-1]]:{{.*}} warning: two sites that both run share 'q_bmm_quantizer'{{.*}} [wrap-mismatch]
  }
};

struct Alternatives : Rewritten {
  Tensor forward(Tensor x, Tensor y) {
    if (y.defined()) return scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(y), v_bmm_quantizer(y));
    return scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
  }
};

struct Router : Rewritten {
  Tensor gate, out;
  Tensor forward(Tensor x) {
    auto share = q_bmm_quantizer(x).matmul(k_bmm_quantizer(gate, "...dt")).softmax(-1);
    return (x * share.select(-1, 0).unsqueeze(-1)).matmul(v_bmm_quantizer(out));
    // CHECK: :[[@LINE-1]]:{{.*}} warning: this is wrapped as attention, but is none [wrap-mismatch]
  }
};

// Recipes go by the string, whatever the member is called.
struct ByHand : torch::nn::Module {
  ByHand() : first(*this, "q_bmm_quantizer"), second(*this, "self_k_bmm_quantizer"), third(*this, "v_bmm_quantizer") {}
  attnquant::TensorQuantizer first, second, third, k_bmm_quantizer{*this, "keys"};
  Tensor right(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(first(q), second(k), third(v)); }
  Tensor unproved(Tensor q, Tensor k, Tensor v) { return second(k).mm(first(q).t()).view({1, -1}).softmax(1).mm(third(v)); }
  Tensor misnamed(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(first(q), k_bmm_quantizer(k), third(v)); }
  // CHECK: :[[@LINE-1]]:{{.*}} warning: k passes 'keys', which presets do not match
};

struct Decoded : Rewritten {
  Tensor forward(Tensor q, attnquant::Encoded k, Tensor v) {
    return scaled_dot_product_attention(q_bmm_quantizer(q), attnquant::decode(k_bmm_quantizer, k), v_bmm_quantizer(v));
  }
};

struct Cached : Rewritten {
  attnquant::KvCache cache{k_bmm_quantizer, v_bmm_quantizer}, traded{v_bmm_quantizer, v_bmm_quantizer};
  Tensor forward(Tensor q, attnquant::KvCache& given, int which) {
    q = q_bmm_quantizer(q);
    if (which == 0) return q.matmul(cache.keys().mT()).softmax(-1).matmul(cache.values());
    if (which == 1) return scaled_dot_product_attention(q, given.keys(), given.values());
    return scaled_dot_product_attention(q, traded.keys(), traded.values());
    // CHECK: :[[@LINE-1]]:{{.*}} warning: k passes 'v_bmm_quantizer'
  }
};
// CHECK: 0 to rewrite, 16 already, 0 skipped
