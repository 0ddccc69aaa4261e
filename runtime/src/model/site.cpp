#include "model/site.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

struct RoleInfo {
  Role role;
  std::string_view suffix;
  std::optional<Role> partner = {};
  bool is_of_layer = false;
  /// Whether the suffix must start a word.
  bool is_word = false;
};

/// The first that fits a name counts.
constexpr RoleInfo kRoleTable[] = {
    {Role::kQuery, "q_bmm_quantizer", Role::kKey, false, true},
    {Role::kKey, "k_bmm_quantizer", Role::kQuery, false, true},
    {Role::kValue, "v_bmm_quantizer", Role::kContext, false, true},
    {Role::kProbabilities, "p_bmm_quantizer", {}, false, true},
    {Role::kOperand, "_bmm_quantizer"},
    {Role::kScores, "scores_quantizer"},
    {Role::kContext, "context_quantizer", Role::kValue},
    {Role::kTensor, ""},
    {Role::kInput, "input_quantizer", Role::kWeight, true},
    {Role::kWeight, "weight_quantizer", Role::kInput, true},
    {Role::kBias, "bias_quantizer", {}, true},
    {Role::kOutput, "output_quantizer", {}, true}};

const RoleInfo& info(Role role) {
  return *std::ranges::find(kRoleTable, role, &RoleInfo::role);
}

} // namespace

Site Site::of_member(std::string_view name, Placement placement) {
  const auto prefix = [&](const RoleInfo& row) {
    return name.substr(0, name.size() - row.suffix.size());
  };
  const RoleInfo& found =
      *std::ranges::find_if(kRoleTable, [&](const auto& row) {
        return name.ends_with(row.suffix) &&
               (!row.is_word || prefix(row).empty() ||
                prefix(row).ends_with('_') || prefix(row).ends_with('.'));
      });
  return {found.role, std::string(prefix(found)), placement};
}

bool Site::names_layer_quantizer(std::string_view name) {
  return std::ranges::any_of(kRoleTable, [&](const RoleInfo& row) {
    return row.is_of_layer && name.ends_with("." + std::string(row.suffix));
  });
}

std::string Site::name_of(Role sibling) const {
  return prefix + std::string(info(sibling).suffix);
}

bool Site::is_of_layer() const {
  return info(role).is_of_layer;
}

bool Site::has_tokens() const {
  return !is_of_layer() || (layer == Layer::kLinear &&
                            (role == Role::kInput || role == Role::kOutput));
}

std::optional<Role> Site::rotation_partner() const {
  // A convolution's last axis is no sum's, so nothing cancels there.
  return layer == Layer::kLinear ? info(role).partner : std::nullopt;
}

} // namespace attnquant::detail
