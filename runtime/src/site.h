// What the source code says about a quantizer's place.
#pragma once

#include <attnquant/tensor_quantizer.h>

#include <string>
#include <string_view>

namespace attnquant::detail {

/// All but the first belong to a LayerQuantizers.
enum class Role { kTensor, kInput, kWeight, kBias, kOutput };

struct Site {
  Role role = Role::kTensor;
  Placement placement = Placement::kProduct;
  Layer layer = Layer::kLinear;
  std::string layer_name = {};

  /// The name of one of this layer's quantizers, within their owner.
  std::string name_of(Role sibling) const {
    constexpr const char* kWords[] = {"", "input", "weight", "bias", "output"};
    return layer_name + "." + kWords[static_cast<int>(sibling)] + "_quantizer";
  }

  /// Whether the last but one axis of its input counts tokens.
  bool has_tokens() const {
    return role == Role::kTensor ||
           (layer == Layer::kLinear &&
            (role == Role::kInput || role == Role::kOutput));
  }

  /// The layout of a call. A transposed convolution keeps its output channels
  /// in axis 1 of its weight, and these letters move them to the front.
  std::string_view layout(std::string_view letters, int64_t rank) const {
    if (role != Role::kWeight || layer != Layer::kConvTranspose ||
        !letters.empty()) {
      return letters;
    }
    return rank == 3 ? "tbd" : rank == 4 ? "hbtd" : "hbhtd";
  }
};

} // namespace attnquant::detail
