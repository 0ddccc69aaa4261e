// The two ways to reach a model's quantizers.
#pragma once

#include <attnquant/api.h>
#include <attnquant/tensor_quantizer.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace attnquant {

namespace detail {
class Collection;
struct ModelAccess;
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
  const torch::nn::Module* module_ = nullptr;
  const Collector* collector_ = nullptr;
};

/// Each quantizer once, under the dotted name that recipes match.
ATTNQUANT_API std::vector<std::pair<std::string, TensorQuantizer>>
named_quantizers(ModelRef model);

} // namespace attnquant
