// All that rewritten code includes.
#pragma once

#include <attnquant/api.h>

#include <ATen/core/Tensor.h>

#include <memory>
#include <source_location>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace torch::nn {
class Module;
} // namespace torch::nn

namespace attnquant {

namespace detail {
class Quantizer;
} // namespace detail

/// Fake-quantizes the tensors that pass through it. A new one is off, and
/// returns its input itself, until `quantize` or `load_state` configures it.
///
/// This is a handle, like a `ModuleHolder`: copies share one quantizer.
class ATTNQUANT_API TensorQuantizer {
 public:
  /// Attaches to `owner`. An owner that is no `torch::nn::Module` gets a
  /// quantizer of its own, which a `Collector` can reach.
  template <typename Owner>
  TensorQuantizer(Owner& owner, std::string_view name) {
    bind(as_module(owner), typeid(Owner), name);
  }

  /// Refers to the child `name` of `owner`, which is registered if it is not
  /// there. Does nothing if `owner` is no `torch::nn::Module`.
  template <typename Owner>
  void attach(Owner& owner, std::string_view name) {
    if (torch::nn::Module* parent = as_module(owner)) {
      bind(parent, typeid(Owner), name);
    }
  }

  // There are no move operations, so a handle is never empty.
  TensorQuantizer(const TensorQuantizer&) = default;
  TensorQuantizer& operator=(const TensorQuantizer&) = default;

  /// `layout` names the axes of `x` with the letters b, h, t and d (batch,
  /// head, token, channel) and at most one "...". The default is "...td".
  at::Tensor operator()(
      const at::Tensor& x,
      std::string_view layout = {},
      std::source_location caller = std::source_location::current()) const;

  bool is_enabled() const;

  /// A float32 copy of the calibrated or constant range, undefined if there is
  /// none.
  at::Tensor amax() const;

  /// A float32 copy of the calibrated bias, undefined if there is none.
  at::Tensor bias() const;

 private:
  friend class detail::Quantizer;

  explicit TensorQuantizer(std::shared_ptr<detail::Quantizer> impl);

  template <typename Owner>
  static torch::nn::Module* as_module([[maybe_unused]] Owner& owner) {
    if constexpr (std::is_base_of_v<torch::nn::Module, Owner>) {
      // Only this kind of cast reaches a private base.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wold-style-cast"
      return (torch::nn::Module*)std::addressof(owner);
#pragma GCC diagnostic pop
    } else {
      return nullptr;
    }
  }

  void bind(
      torch::nn::Module* parent,
      const std::type_info& owner,
      std::string_view name);

  std::shared_ptr<detail::Quantizer> impl_;
};

} // namespace attnquant
