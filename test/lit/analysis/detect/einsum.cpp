// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

struct HeadMajor : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::einsum("b h i d, b h j d -> b h i j", {q, k});
    // CHECK: {q_bmm_quantizer(q), k_bmm_quantizer(k)});
    return torch::einsum("bhij,bhjd->bhid", {s.softmax(-1), v});
    // CHECK: {s.softmax(-1), v_bmm_quantizer(v)});
  }
};

// The keys and the values come first.
constexpr const char* kScores = "nkhd,nqhd->nhqk";
struct TokenMajor : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    auto s = torch::einsum(kScores, {a, b});
    // CHECK: {k_bmm_quantizer(a, "bthd"), q_bmm_quantizer(b, "bthd")});
    const std::string context = "nlhd,nhql->nqhd";
    return torch::einsum(context, {c, s.softmax(3)});
    // CHECK: {v_bmm_quantizer(c, "bthd"), s.softmax(3)});
  }
};

struct ChannelsFirst : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::einsum("bct,bcs->bts", {q * 0.5, k * 0.5});
    // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} [scaled-operand]
    // CHECK: {q_bmm_quantizer(q * 0.5, "...dt"), k_bmm_quantizer(k * 0.5, "...dt")});
    return torch::einsum("bts,bcs->bct", {s.softmax(-1), v});
    // CHECK: v_bmm_quantizer(v, "...dt")});
  }
};

struct EllipsisAndImplicitResult : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::einsum("...qhd,...khd->...hqk", {q, k});
    // CHECK: {q_bmm_quantizer(q, "...thd"), k_bmm_quantizer(k, "...thd")});
    return torch::einsum("...ab,...bc", {s.softmax(-1), v});
    // CHECK: v_bmm_quantizer(v)});
  }
};

struct Mixed : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::bmm(q, k.permute({1, 2, 0})).permute({1, 0, 2});
    // CHECK: torch::bmm(q_bmm_quantizer(q), k_bmm_quantizer(k.permute({1, 2, 0}), "...dt"))
    return torch::einsum("thj,jhd->thd", {s.softmax(-1), v});
    // CHECK: v_bmm_quantizer(v, "thd")});
  }
};
// REPORT: "form": "mixed"

// Latent attention: the score is a sum, one k serves all heads, and v is k.
struct Latent : Module {
  Tensor forward(Tensor q, Tensor kv, Tensor q_rope, Tensor k_rope) {
    auto s = torch::einsum("bqhr,bkr->bhqk", {q, kv}) + torch::einsum("bqhp,bkp->bhqk", {q_rope, k_rope});
    // CHECK: {q_bmm_quantizer(q, "bthd"), k_bmm_quantizer(kv)})
    // CHECK-SAME: {site2_q_bmm_quantizer(q_rope, "bthd"), site2_k_bmm_quantizer(k_rope)});
    return torch::einsum("bhqk,bkr->bqhr", {s.softmax(-1), kv});
    // CHECK: {s.softmax(-1), v_bmm_quantizer(kv)});
  }
};
