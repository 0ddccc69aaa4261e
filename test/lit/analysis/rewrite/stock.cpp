// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
namespace nn = torch::nn;
namespace F = torch::nn::functional;

struct Members : nn::Module {
  nn::MultiheadAttention attention{8, 2};
  nn::TransformerEncoderLayer layer{8, 2};
  std::vector<nn::TransformerDecoderLayer> decoders;
  nn::ModuleList list;
  Tensor forward(Tensor x) {
    x = std::get<0>(attention(x, x, x));
    // CHECK: std::get<0>(stock_quantizers(attention, *this)(x, x, x));
    x = layer->forward(x, {}, {});
    // CHECK: stock_quantizers(layer, *this)->forward(x, {}, {});
    for (auto& decoder : decoders) x = decoder(x, x);
    // CHECK: x = stock_quantizers(decoder, *this)(x, x);
    return list[0]->as<nn::TransformerEncoder>()->forward(x);
    // CHECK: stock_quantizers(list[0]->as<nn::TransformerEncoder>(), *this)->forward(x);
  }
  // CHECK: attnquant::StockQuantizers stock_quantizers{*this, "stock_quantizers"};
  // CHECK-NEXT: };
};
// REPORT: "owner": "Members",
// REPORT-NEXT: "function": "forward",
// REPORT-NEXT: "form": "stock",
// REPORT-NEXT: "status": "rewritten",

nn::Sequential make_stack() {
  nn::Sequential stack;
  stack->push_back("first", nn::TransformerEncoderLayer(8, 2));
  return stack;
}

void initialize(std::shared_ptr<nn::Module> module) { module->eval(); }
void add_attention(nn::Sequential& to) { to->push_back(nn::TransformerEncoderLayer(8, 2)); }

// Only the wrappers that hold attention are touched.
struct Wrappers : nn::Cloneable<Wrappers> {
  nn::Sequential stack{nullptr}, head{nullptr}, filled;
  nn::AnyModule any, norm;
  void reset() override {
    // CHECK: stock_quantizers.attach(*this, "stock_quantizers");
    stack = register_module("stack", make_stack());
    head = register_module("head", nn::Sequential(nn::Linear(8, 8), nn::ReLU()));
    any = nn::AnyModule(nn::TransformerEncoderLayer(8, 2));
    norm = nn::AnyModule(nn::ReLU());
    add_attention(filled);
    initialize(stack.ptr());
    initialize(head.ptr());
  }
  Tensor forward(Tensor x) { return head->forward(norm.forward(any.forward(stack->forward<Tensor>(x)))); }
  // CHECK: head->forward(norm.forward(stock_quantizers(any, *this).forward(stock_quantizers(stack, *this)->forward<Tensor>(x))));
  Tensor other(Tensor x) { return filled->forward(x); }
  // CHECK: stock_quantizers(filled, *this)->forward(x);
};

// A member would break the base's clone().
struct Derived : nn::TransformerEncoderLayerImpl {
  using TransformerEncoderLayerImpl::TransformerEncoderLayerImpl;
  Tensor forward(Tensor x) {
    // CHECK: ATTNQUANT_STATIC(StockQuantizers, local_stock_quantizers, "Derived::forward");
    x = TransformerEncoderLayerImpl::forward(x);
    // CHECK: x = local_stock_quantizers(*this).TransformerEncoderLayerImpl::forward(x);
    return this->TransformerEncoderLayerImpl::forward(x);
    // CHECK: local_stock_quantizers(this)->TransformerEncoderLayerImpl::forward(x);
  }
};

struct WithReset : nn::TransformerEncoderLayerImpl {
  void reset() override { TransformerEncoderLayerImpl::reset(); }
  Tensor forward(Tensor x) { return std::get<0>(self_attn(x, x, x)); }
  // CHECK: (local_stock_quantizers(self_attn)(x, x, x)); }
  // CHECK-NOT: attnquant::StockQuantizers
};

// The usual way to put one Sequential into another.
struct StackImpl : nn::SequentialImpl {
  Tensor forward(Tensor x) { return SequentialImpl::forward(x); }
  // CHECK: return local_stock_quantizers(*this).SequentialImpl::forward(x); }
};
TORCH_MODULE(Stack);
struct Mlp : nn::SequentialImpl {
  Tensor forward(Tensor x) { return SequentialImpl::forward(x); }
};
struct Stacked : nn::Module {
  Stack stack;
  nn::Sequential late;
  Stacked() {
    stack->push_back(nn::TransformerEncoderLayer(8, 2));
    register_module("late", late)->push_back(nn::TransformerEncoderLayer(8, 2));
  }
  Tensor forward(Tensor x) { return late->forward(stack->forward(x)); }
  // CHECK: { return stock_quantizers(late, *this)->forward(stack->forward(x)); }
};

struct Given : nn::Module {
  nn::TransformerDecoderLayer layer;
  explicit Given(nn::TransformerDecoderLayer given) : layer(given) {}
  Tensor forward(Tensor x) { return layer(x, x); }
  // CHECK: stock_quantizers(layer, *this)(x, x);
};
auto make_given() { return std::make_shared<Given>(nn::TransformerDecoderLayer(8, 2)); }

struct KeepsForward : nn::MultiheadAttentionImpl {
  using MultiheadAttentionImpl::MultiheadAttentionImpl;
};
struct Parent : nn::Module {
  std::shared_ptr<KeepsForward> own;
  std::shared_ptr<Members> child;
  std::shared_ptr<Derived> derived;
  Tensor forward(Tensor x) {
    // CHECK: ATTNQUANT_STATIC(StockQuantizers, local_stock_quantizers, "Parent::forward");
    x = std::get<0>(own->forward(x, x, x));
    // CHECK: (stock_quantizers(own, *this)->forward(x, x, x));
    return derived->forward(child->layer(x));
    // CHECK: derived->forward(local_stock_quantizers(child->layer)(x));
  }
};

template <typename Self> struct Generic : nn::Cloneable<Self> {
  nn::Transformer transformer{nullptr};
  void reset() override {}
  Tensor forward(Tensor x) { return transformer->forward(x, x); }
  // CHECK: stock_quantizers(transformer, *this)->forward(x, x);
};

Tensor translate(nn::Transformer& model, Tensor x) {
  // CHECK: ATTNQUANT_STATIC(StockQuantizers, stock_quantizers, "translate");
  x = model->encoder.forward(x);
  // CHECK: stock_quantizers(model->encoder).forward(x);
  return model(x, x);
  // CHECK: stock_quantizers(model)(x, x);
}

struct Functional : nn::Module {
  F::MultiheadAttentionForwardFuncOptions options();
  Tensor forward(Tensor x) {
    x = std::get<0>(F::multi_head_attention_forward(x, x, x, options()));
    // CHECK: (x, x, x, mha_quantizers(options()))
    return std::get<0>(F::multi_head_attention_forward(x, x, x, options().need_weights(false)));
    // CHECK: (x, x, x, site2_mha_quantizers(options().need_weights(false)))
  }
  // CHECK: attnquant::MhaQuantizers mha_quantizers{*this, "mha_quantizers"};
  // CHECK-NEXT: attnquant::MhaQuantizers site2_mha_quantizers{*this, "site2_mha_quantizers"};
};

#define RUN_LAYER(x) layer->forward(x)
struct Reported : nn::Module {
  nn::TransformerEncoderLayer layer{8, 2};
  nn::Sequential exported;
  Reported() { exported->push_back(nn::TransformerEncoderLayer(8, 2)); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} could not be followed to a call [stock-module]
  Tensor in_macro(Tensor x) { return RUN_LAYER(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} macro's body [stock-module]
  Tensor fused(Tensor x) { return std::get<0>(at::_native_multi_head_attention(x, x, x, 8, 2, x, x, x, x)); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} _native_multi_head_attention has no wrap [stock-module]
  nn::TransformerDecoder decoder{nn::TransformerDecoderLayer(8, 2), 1};
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} could not be followed to a call [stock-module]
  Tensor unseen(Tensor x) { return std::invoke(decoder, x, x); }
  Tensor off(Tensor x) { return layer(x); }  // attnquant: off
};
