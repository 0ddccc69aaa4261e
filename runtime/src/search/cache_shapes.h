// How much each quantizer's tensor weighs in the cache.
#pragma once

#include "compare/probe.h"
#include "quant/footprint.h"

#include <mutex>
#include <optional>
#include <vector>

namespace attnquant::detail {

class CacheShapes final : public Probe {
 public:
  CacheShapes(size_t members, std::optional<int64_t> context)
      : shapes_(members), context_(context) {}

  void note(const ProbedCall& call) override;

  bool was_reached(size_t member) const {
    return shapes_[member].values > 0;
  }
  /// Whether its inputs differed in their number of tokens, as in decoding.
  bool grows(size_t member) const {
    return shapes_[member].grows;
  }
  /// Of its largest input, at the length of the context if there is one.
  Footprint footprint_of(size_t member, const Setting& setting) const;

 private:
  struct Shape {
    int64_t values = 0;
    at::DimVector sizes;
    at::ScalarType dtype = at::kFloat;
    int64_t head_axes = 0;
    bool grows = false;
  };

  std::mutex mutex_;
  std::vector<Shape> shapes_;
  const std::optional<int64_t> context_;
};

} // namespace attnquant::detail
