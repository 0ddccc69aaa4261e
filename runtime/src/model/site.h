// What the source code says about a quantizer's place.
#pragma once

#include <attnquant/tensor_quantizer.h>

#include <optional>
#include <string>
#include <string_view>

namespace attnquant::detail {

enum class Role {
  /// Its name tells nothing.
  kTensor,
  kQuery,
  kKey,
  kValue,
  kProbabilities,
  /// Of some other product of attention.
  kOperand,
  kScores,
  kContext,
  // These belong to a LayerQuantizers.
  kInput,
  kWeight,
  kBias,
  kOutput,
};

/// Where a quantizer is kept.
enum class Home {
  kObject,
  kFunction,
  /// Beside an nn::MultiheadAttention, which cannot take children.
  kStockModule,
};

struct Site {
  /// The one place where a role is read from a name.
  static Site of_member(std::string_view name, Placement placement);
  /// Whether a dotted name ends as that of a LayerQuantizers' member does.
  static bool names_layer_quantizer(std::string_view name);

  /// That of the site's quantizer with this role, within their owner.
  std::string name_of(Role sibling) const;

  bool is_of_layer() const;
  bool is_key_or_value() const {
    return role == Role::kKey || role == Role::kValue;
  }
  /// Whether the last but one axis of its input counts tokens.
  bool has_tokens() const;
  /// The role whose rotation cancels this one's.
  std::optional<Role> rotation_partner() const;

  /// The layout of a call. A transposed convolution keeps its output channels
  /// in axis 1 of its weight, and these letters move them to the front.
  std::string_view layout(std::string_view letters, int64_t rank) const {
    if (role != Role::kWeight || layer != Layer::kConvTranspose ||
        !letters.empty()) {
      return letters;
    }
    return rank == 3 ? "tbd" : rank == 4 ? "hbtd" : "hbhtd";
  }

  Role role = Role::kTensor;
  /// What the names of a site's quantizers share: "cross_", or "up." for the
  /// layer "up".
  std::string prefix = {};
  Placement placement = Placement::kProduct;
  Layer layer = Layer::kLinear;
  Home home = Home::kObject;
  /// For a stock module's: what its name starts with where no model is given.
  std::string module_label = {};
};

} // namespace attnquant::detail
