// All that rewritten code includes.
#pragma once

#include <attnquant/api.h>
#include <attnquant/caller.h>
#include <attnquant/owner.h>
#include <attnquant/packable.h>
#include <attnquant/stock.h>

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

namespace attnquant {

/// Where a k or v quantizer stands: at the product, or where new tokens enter
/// the KV cache. With kPacked it stands there too, and gives packed tensors,
/// which look like floats and hold codes.
enum class Placement { kProduct, kCache, kPacked };

enum class Layer { kLinear, kConv, kConvTranspose };

namespace detail {

class Quantizer;
template <typename Impl>
class QuantizedLayer;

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
  TensorQuantizer(
      Owner& owner,
      std::string_view name,
      Placement placement = Placement::kProduct) {
    bind(detail::owner_of(owner), name, placement);
  }

  /// Refers to the child `name` of `owner`, which is registered if it is not
  /// there. Does nothing if `owner` is no `torch::nn::Module`.
  template <typename Owner>
  void attach(Owner& owner, std::string_view name) {
    if (const detail::Owner found = detail::owner_of(owner); found.module) {
      bind(found, name, placement());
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
      Caller caller = Caller::current()) const;

  bool is_enabled() const;
  Placement placement() const;

  /// A float32 copy of the calibrated or constant range, undefined if there is
  /// none.
  at::Tensor amax() const;

  /// A float32 copy of the calibrated bias, undefined if there is none.
  at::Tensor bias() const;

 private:
  friend class detail::Quantizer;

  explicit TensorQuantizer(std::shared_ptr<detail::Quantizer> impl);

  void bind(
      const detail::Owner& owner, std::string_view name, Placement placement);

  std::shared_ptr<detail::Quantizer> impl_;
};

/// The input, weight, bias and output quantizers of one linear or convolution
/// layer. The layer's owner holds them, and recipes know them as
/// "<name>.input_quantizer" and so on. A handle, like `TensorQuantizer`.
class ATTNQUANT_API LayerQuantizers {
 public:
  /// `name` is the layer's own.
  template <typename Owner>
  LayerQuantizers(Owner& owner, std::string_view name, Layer layer)
      : layer_(layer) {
    bind(detail::owner_of(owner), name);
  }

  template <typename Owner>
  void attach(Owner& owner, std::string_view name) {
    if (const detail::Owner found = detail::owner_of(owner); found.module) {
      bind(found, name);
    }
  }

  LayerQuantizers(const LayerQuantizers&) = default;
  LayerQuantizers& operator=(const LayerQuantizers&) = default;

  /// Stands in for a layer, or its holder or pointer, within one expression:
  /// `up_quantizers(up)(x)` or `up_quantizers(up)->forward(x)`.
  template <typename Held>
  auto operator()(const Held& layer, Caller caller = Caller::current()) const {
    if constexpr (std::is_base_of_v<torch::nn::Module, Held>) {
      return detail::QuantizedLayer<Held>(*this, layer, caller);
    } else {
      return (*this)(*layer, caller);
    }
  }

  // For the functional forms, in any order.
  at::Tensor input(
      const at::Tensor& x, Caller caller = Caller::current()) const;
  at::Tensor weight(
      const at::Tensor& w, Caller caller = Caller::current()) const;
  /// An int32 bias needs static input and weight scales here.
  at::Tensor bias(const at::Tensor& b, Caller caller = Caller::current()) const;
  // A template, so that `bias({})` is not ambiguous.
  template <typename = void>
  std::optional<at::Tensor> bias(
      const std::optional<at::Tensor>& b,
      Caller caller = Caller::current()) const {
    return b ? std::optional(bias(*b, caller)) : std::nullopt;
  }
  at::Tensor output(
      const at::Tensor& y, Caller caller = Caller::current()) const;

 private:
  template <typename Impl>
  friend class detail::QuantizedLayer;

  struct Operands {
    at::Tensor input;
    at::Tensor weight;
    at::Tensor bias;
  };

  void bind(const detail::Owner& owner, std::string_view name);
  bool is_idle() const;
  Operands apply(const Operands& operands, Caller caller) const;
  /// The input and the weight are undefined in a functional form.
  at::Tensor round_bias(const Operands& operands, Caller caller) const;

  Layer layer_;
  std::shared_ptr<detail::Quantizer> input_;
  std::shared_ptr<detail::Quantizer> weight_;
  std::shared_ptr<detail::Quantizer> bias_;
  std::shared_ptr<detail::Quantizer> output_;
};

namespace detail {

template <typename Impl>
class QuantizedLayer {
 public:
  QuantizedLayer(
      const LayerQuantizers& quantizers, const Impl& layer, Caller caller)
      : quantizers_(quantizers), layer_(layer), caller_(caller) {}

  at::Tensor forward(const at::Tensor& x) const {
    return run(x);
  }
  at::Tensor forward(
      const at::Tensor& x,
      const std::optional<at::IntArrayRef>& output_size) const {
    return run(x, output_size);
  }
  template <typename... Args>
  at::Tensor operator()(const Args&... args) const {
    return forward(args...);
  }
  const QuantizedLayer* operator->() const {
    return this;
  }
  const QuantizedLayer& operator*() const {
    return *this;
  }

 private:
  template <typename... Args>
  at::Tensor run(const at::Tensor& x, const Args&... args) const {
    if (quantizers_.is_idle()) {
      // These layers' `forward` changes nothing, but is not declared const.
      return const_cast<Impl&>(layer_).forward(x, args...);
    }
    const auto rounded =
        quantizers_.apply({x, layer_.weight, layer_.bias}, caller_);
    // A shallow copy computes just as the layer does, while other threads
    // still see the float weights.
    Impl copy(layer_);
    copy.weight = rounded.weight;
    copy.bias = rounded.bias;
    return quantizers_.output(copy.forward(rounded.input, args...), caller_);
  }

  const LayerQuantizers& quantizers_;
  const Impl& layer_;
  Caller caller_;
};

} // namespace detail

} // namespace attnquant
