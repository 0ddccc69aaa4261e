// Quantizers are children, so code that counts children or picks one by position would notice them.
// RUN: %rewrite %s
#include <torch/torch.h>
using at::scaled_dot_product_attention;
using torch::Tensor;
using namespace torch::nn;

struct First : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  auto first() { return children()[0]; }
};
// DIAG: warning: 'First' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

struct Kept : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  auto last() { auto all = named_children(); return all.values().back(); }
};
// DIAG: warning: 'Kept' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

struct Counted : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  int depth() { int n = 0; for (auto& child : children()) n += child->is_training(); return n; }
};
// DIAG: warning: 'Counted' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

struct Numbered : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  void scale() {
    auto all = children();
    for (size_t i = 0; i < all.size(); ++i)
      if (auto* linear = all[i]->as<Linear>()) linear->weight.mul_(int(i));
  }
};
// DIAG: warning: 'Numbered' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-6]]:{{[0-9]+}}: note: its children are used by position or count

struct Chained : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  Tensor run(Tensor x) { for (auto& child : children()) x = child->as<Linear>()->forward(x); return x; }
};
// DIAG: warning: 'Chained' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

struct Stopped : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  void freeze_first() { for (auto& child : children()) { child->eval(); break; } }
};
// DIAG: warning: 'Stopped' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

struct Applied : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
int count(Applied& model) { int n = 0; model.apply([&](Module&) { ++n; }); return n; }
// DIAG: warning: 'Applied' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its children are used by position or count

struct Inherited : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
struct Heir : Inherited { bool is_leaf() { return children().empty(); } };
// DIAG: warning: 'Inherited' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its children are used by position or count

struct Held : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
struct Parent : Module {
  Parent() { register_module("held", std::make_shared<Held>()); }
  size_t size() { return modules().size(); }
};
// DIAG: warning: 'Held' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

struct Passed : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
auto second(const Module& any) { return any.named_children()[1].key(); }
auto forward_to(const Module& any) { return second(any); }
auto use(std::shared_ptr<Passed> model) { return forward_to(*model); }
// DIAG: warning: 'Passed' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-4]]:{{[0-9]+}}: note: its children are used by position or count

struct Generic : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
template <typename M> size_t width(M& model) { return model.children().size(); }
size_t use(Generic& model) { return width(model); }
// DIAG: warning: 'Generic' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its children are used by position or count

void initialize(Module& any) {
  if (typeid(any) == typeid(LinearImpl) || any.name().find("Conv") != std::string::npos)
    init::normal_(any.named_parameters(false)["weight"]);
}
bool is_linear(const std::shared_ptr<Module>& any) { return std::dynamic_pointer_cast<LinearImpl>(any) != nullptr; }

struct Unaware : Module {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
  void set_up(std::vector<Linear>& found) {
    named_children()["proj"]->eval();
    if (auto all = named_modules(); all.contains("proj")) (*all.find("proj"))->train();
    for (auto& child : children()) child->to(torch::kHalf);
    for (const auto& item : named_modules()) std::cout << item.key() << item.value()->name();
    int layers = 0;
    for (auto& module : modules(false)) {
      torch::NoGradGuard guard;
      for (auto& parameter : module->parameters(false)) parameter.zero_();
      auto* linear = module->as<Linear>();
      if (!linear) continue;
      linear->weight.mul_(++layers);
    }
    for (const auto& [name, child] : named_children().pairs())
      if (name == "proj") found.emplace_back(std::static_pointer_cast<LinearImpl>(child));
    auto all = children();
    for (size_t i = 0; i < all.size(); ++i) layers += is_linear(all[i]);
    for (auto at = all.begin(); at != all.end(); ++at) initialize(**at);
    layers += std::count_if(all.begin(), all.end(), is_linear);
    apply(initialize);
  }
};
// These see other children.
struct Above : Module {
  std::shared_ptr<Unaware> below = register_module("below", std::make_shared<Unaware>());
  Sequential steps;
  auto use() { return children().size() + steps->children().size() + second(*this).size(); }
};

template <typename Base> struct Open : Base {
  Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
  void set_up() {
    this->named_children()["proj"]->eval();
    this->apply(Tensor());
    for (auto& module : this->modules())
      if (auto* linear = module->template as<Linear>()) linear->bias.zero_();
  }
};
