// The ways to reach a model's quantizers.
#pragma once

#include <attnquant/api.h>
#include <attnquant/tensor_quantizer.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace attnquant {

namespace detail {
class Collection;
struct ModelAccess;
struct ATTNQUANT_API ScopeAnnouncer {
  static bool make();
};
} // namespace detail

/// Gathers the quantizers that this thread constructs until `close`. It stands
/// in for a model whose attention is no `torch::nn::Module`, or was never
/// registered. Names are "<class>.<order>.<member>".
///
///   attnquant::Collector collector;
///   Engine engine(options);
///   collector.close();
///   attnquant::quantize(collector, recipe, loop);
class ATTNQUANT_API Collector {
 public:
  Collector();
  ~Collector();
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;

  void close();

 private:
  friend struct detail::ModelAccess;
  std::unique_ptr<detail::Collection> collection_;
};

/// A parameter that takes a `torch::nn::Module` or a `Collector`.
class ModelRef {
 public:
  /* implicit */ ModelRef(const torch::nn::Module& module) : module_(&module) {}
  /* implicit */ ModelRef(const Collector& collector)
      : collector_(&collector) {}

 private:
  friend struct detail::ModelAccess;
  ModelRef() = default;

  /// Both are null for `free_quantizers`.
  const torch::nn::Module* module_ = nullptr;
  const Collector* collector_ = nullptr;
};

/// Stands in for the model, for the quantizers of all free functions. Names are
/// "<function>.<member>".
ATTNQUANT_API ModelRef free_quantizers();

/// While it lives, the quantizers that its thread calls use a state of their
/// own, named "<prefix>.<their name>". For one function or method that serves
/// every layer. The prefixes of nested scopes are joined.
class ATTNQUANT_API Scope {
 public:
  // A template, so that a program tells the runtime that it has scopes before
  // it opens one.
  template <typename Announcer = detail::ScopeAnnouncer>
  explicit Scope(std::string_view prefix) {
    detail::AtLoad<Announcer>::get();
    open(prefix);
  }
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  void open(std::string_view prefix);
};

/// Each quantizer once, under the dotted name that recipes match.
ATTNQUANT_API std::vector<std::pair<std::string, TensorQuantizer>>
named_quantizers(ModelRef model);

} // namespace attnquant
