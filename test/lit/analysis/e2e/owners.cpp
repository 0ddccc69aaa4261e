// REQUIRES: runtime
// RUN: %rewrite %s --any-calls
// RUN: %run_rewritten
#include "roles.h"
using torch::Tensor;
using torch::nn::Module;

using torch::scaled_dot_product_attention;

template <typename Derived> struct Base : torch::nn::Cloneable<Derived> {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).softmax(-1).matmul(v); }
};
struct Templated : Base<Templated> {
  void reset() override {}
};

class Copied : public torch::nn::Cloneable<Copied> {
 public:
  Copied() { reset(); }
  Copied(const Copied& other) : Cloneable(other), gain(other.gain) {}
  Copied& operator=(const Copied& other) {
    Module::operator=(other);
    gain = other.gain;
    return *this;
  }
  void reset() override { gain = register_parameter("gain", torch::full({1}, 2.0)); }
  Tensor forward(Tensor q, Tensor k, Tensor v) const { return gain * scaled_dot_product_attention(q, k, v); }

 private:
  Tensor gain;
};

// Cloning a parent assigns to its children.
template <typename Child> struct Parent : torch::nn::Cloneable<Parent<Child>> {
  std::shared_ptr<Child> child;
  Parent() { reset(); }
  void reset() override { child = this->register_module("child", std::make_shared<Child>()); }
};

template <typename Child> void check_clone() {
  Parent<Child> original;
  auto clone = std::dynamic_pointer_cast<Parent<Child>>(original.clone());
  roles::check("clone", *clone, {"bhtd", "bhtd", "bhtd"}, [&](auto& x) { return clone->child->forward(x[0], x[1], x[2]); });

  auto x = roles::make_inputs({"bhtd", "bhtd", "bhtd"});
  auto before = original.child->forward(x[0], x[1], x[2]);
  roles::enable(*clone, "*", "{num_bits: 3, type: dynamic}");
  TORCH_CHECK(torch::equal(original.child->forward(x[0], x[1], x[2]), before));
}

struct TwoSites : Module {
  Tensor forward(const roles::Inputs& a, const roles::Inputs& b) {
    auto first = scaled_dot_product_attention(a[0], a[1], a[2]);
    return first + scaled_dot_product_attention(b[0], b[1], b[2]);
  }
};

struct NoModule {
  Tensor operator()(Tensor q, Tensor k, Tensor v) const { return scaled_dot_product_attention(q, k, v); }
};

int main() {
  const roles::Layouts layouts = {"bhtd", "bhtd", "bhtd"};
  roles::check<Templated>();
  roles::check<Copied>();
  check_clone<Templated>();
  check_clone<Copied>();

  TwoSites two;
  auto fixed = roles::make_inputs(layouts);
  roles::check("first site", two, layouts, [&](auto& x) { return two.forward(x, fixed); }, "");
  roles::check("second site", two, layouts, [&](auto& x) { return two.forward(fixed, x); }, "site2_");

  attnquant::Collector collector;
  NoModule plain;
  roles::check("no module", collector, layouts, [&](auto& x) { return plain(x[0], x[1], x[2]); });
}
