#include "model/drift.h"

#include <algorithm>
#include <set>

namespace attnquant::detail {
namespace {

/// What stands before the last dot.
std::string_view parent_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

/// The path of the owner, if `name` is one that the tool gives.
std::optional<std::string_view> owner_of(std::string_view name) {
  if (Site::names_layer_quantizer(name)) {
    return parent_of(parent_of(name));
  }
  if (Site::of_member(name, Placement::kProduct).role == Role::kTensor) {
    return std::nullopt;
  }
  return parent_of(name);
}

bool has_submodule(const torch::nn::Module& module, std::string_view path) {
  if (path.empty()) {
    return true;
  }
  const std::string key(path.substr(0, path.find('.')));
  path.remove_prefix(std::min(key.size() + 1, path.size()));
  const auto children = module.named_children();
  const auto* child = children.find(key);
  return child && *child && has_submodule(**child, path);
}

} // namespace

bool may_be_gained(
    const std::vector<Member>& members,
    const std::vector<size_t>& known,
    const std::vector<size_t>& unknown,
    Extent extent) {
  const auto declaration = [&](size_t i) {
    const Quantizer& quantizer = *members[i].quantizer;
    return std::pair(
        quantizer.owner_class(),
        extent == Extent::kSite ? quantizer.site().prefix
                                : quantizer.member_name());
  };
  std::set<std::pair<std::string, std::string>> established;
  for (const size_t i : known) {
    established.insert(declaration(i));
  }
  return !known.empty() && std::ranges::all_of(unknown, [&](size_t i) {
    return members[i].site().role != Role::kTensor &&
           !established.contains(declaration(i));
  });
}

bool may_be_lost(
    ModelRef model,
    const std::vector<Member>& members,
    const std::string& name) {
  const auto owner = owner_of(name);
  if (!owner) {
    return false;
  }
  if (const torch::nn::Module* module = ModelAccess::module(model)) {
    return has_submodule(*module, *owner);
  }
  // A Collector's names are "<class>.<order>.<member>", and it knows nothing of
  // an object without quantizers.
  return std::ranges::none_of(members, [&](const Member& member) {
    return member.quantizer->owner_class() == parent_of(*owner) &&
           "." + member.quantizer->member_name() == name.substr(owner->size());
  });
}

} // namespace attnquant::detail
