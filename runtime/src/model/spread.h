// Notices one static range that serves calls of very different magnitudes, as
// where one function runs for every layer.
#pragma once

#include "base/libtorch.h"

#include <optional>
#include <string>
#include <vector>

namespace attnquant::detail {

class Spread {
 public:
  /// The least and the greatest amax of a call.
  using Extremes = std::pair<float, float>;

  /// Without this, `add` does nothing.
  void watch() {
    is_watched_ = true;
  }
  /// `counts` broadcasts against `x`, or is undefined.
  void add(const at::Tensor& x, const at::Tensor& counts);

  /// None unless they lie far apart. It makes the host wait.
  std::optional<Extremes> if_wide() const;

 private:
  bool is_watched_ = false;
  at::Tensor least_;
  at::Tensor greatest_;
};

/// One message for these quantizers, of which there must be some.
std::string describe_spreads(
    const std::vector<std::pair<std::string, Spread::Extremes>>& named);

} // namespace attnquant::detail
