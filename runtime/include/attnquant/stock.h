// Quantizers for the attention inside LibTorch's own modules. LibTorch's code
// runs in any case; while a quantizer is on, its operands are swapped on their
// way into the two products.
#pragma once

#include <attnquant/api.h>
#include <attnquant/owner.h>

#include <ATen/core/Tensor.h>

#include <array>
#include <string_view>
#include <utility>

namespace torch::nn {
class AnyModule;
} // namespace torch::nn

namespace attnquant {
namespace detail {

class Quantizer;
class StockHolder;

/// Of q, k and v.
using OperandQuantizers = std::array<std::shared_ptr<Quantizer>, 3>;

/// What tells one attention from another, and gives its shape.
struct StockShape {
  /// The weight that projects the queries.
  const at::Tensor& weight;
  int64_t heads;
  int64_t channels;
  /// The tokens that bias_k and add_zero_attn add.
  int64_t appended;
};

/// As a default argument it lives to the end of the caller's expression, and so
/// past the call that follows the wrap.
class ATTNQUANT_API StockCall {
 public:
  explicit StockCall(Caller caller) : caller_(caller) {}
  ~StockCall();
  StockCall(const StockCall&) = delete;
  StockCall& operator=(const StockCall&) = delete;

  Caller caller() const {
    return caller_;
  }
  void watch(
      const StockShape& shape, const OperandQuantizers& quantizers) const;

 private:
  Caller caller_;
};

} // namespace detail

/// Gives each `nn::MultiheadAttention` in a stock module the quantizers
/// "<its path>.q_bmm_quantizer" and so on. One serves all the modules that its
/// owner calls. A handle, like `TensorQuantizer`.
class ATTNQUANT_API StockQuantizers {
 public:
  template <typename Owner>
  StockQuantizers(
      Owner& owner, std::string_view name, Caller caller = Caller::current()) {
    bind(detail::owner_of(owner, caller), name);
  }

  template <typename Owner>
  void attach(
      Owner& owner, std::string_view name, Caller caller = Caller::current()) {
    bind(detail::owner_of(owner, caller), name);
  }

  StockQuantizers(const StockQuantizers&) = default;
  StockQuantizers& operator=(const StockQuantizers&) = default;

  /// Gives back a module, or its holder or pointer, for one expression:
  /// `stock_quantizers(encoder, *this)->forward(x)`. The owner shows where in
  /// it the module is, also after a copy or a clone.
  template <
      typename Held,
      typename Owner,
      typename = std::enable_if_t<!std::is_same_v<Owner, detail::StockCall>>>
  Held&& operator()(
      Held&& held,
      const Owner& owner,
      const detail::StockCall& call =
          detail::StockCall(Caller::current())) const {
    watch(contents(held), detail::owner_of(owner).module, call);
    return std::forward<Held>(held);
  }

  /// For one whose owner is no module.
  template <typename Held>
  Held&& operator()(
      Held&& held,
      const detail::StockCall& call =
          detail::StockCall(Caller::current())) const {
    watch(contents(held), nullptr, call);
    return std::forward<Held>(held);
  }

 private:
  /// Lets a Collector reach the owner, until that is destroyed. A copy is
  /// another object's, and starts empty.
  struct Presence {
    Presence() = default;
    Presence(const Presence&) {}
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): nothing is copied.
    Presence& operator=(const Presence&) {
      return *this;
    }
    std::shared_ptr<const torch::nn::Module*> owner;
  };

  template <typename Held>
  static const auto& contents(const Held& held) {
    if constexpr (
        std::is_base_of_v<torch::nn::Module, Held> ||
        std::is_same_v<torch::nn::AnyModule, Held>) {
      return held;
    } else {
      return contents(*held);
    }
  }

  void bind(const detail::Owner& owner, std::string_view name);
  void watch(
      const torch::nn::Module& module,
      const torch::nn::Module* owner,
      const detail::StockCall& call) const;
  void watch(
      const torch::nn::AnyModule& module,
      const torch::nn::Module* owner,
      const detail::StockCall& call) const;

  std::shared_ptr<detail::StockHolder> holder_;
  Presence presence_;
};

/// The quantizers of one call of `F::multi_head_attention_forward`. For the
/// name "mha_quantizers", they are "mha_q_bmm_quantizer" and so on. A handle,
/// like `TensorQuantizer`.
class ATTNQUANT_API MhaQuantizers {
 public:
  template <typename Owner>
  MhaQuantizers(Owner& owner, std::string_view name) {
    bind(detail::owner_of(owner), name);
  }

  template <typename Owner>
  void attach(Owner& owner, std::string_view name) {
    if (const detail::Owner found = detail::owner_of(owner); found.module) {
      bind(found, name);
    }
  }

  MhaQuantizers(const MhaQuantizers&) = default;
  MhaQuantizers& operator=(const MhaQuantizers&) = default;

  /// Gives back the call's options:
  /// `F::multi_head_attention_forward(q, k, v, mha_quantizers(options))`.
  template <typename Options>
  Options operator()(
      const Options& options,
      const detail::StockCall& call =
          detail::StockCall(Caller::current())) const {
    call.watch(
        {options.use_separate_proj_weight() ? options.q_proj_weight()
                                            : options.in_proj_weight(),
         options.num_heads(),
         options.embed_dim_to_check(),
         options.bias_k().defined() + options.add_zero_attn()},
        quantizers_);
    return options;
  }

 private:
  void bind(const detail::Owner& owner, std::string_view name);

  detail::OperandQuantizers quantizers_;
};

} // namespace attnquant
