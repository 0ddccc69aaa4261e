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
std::optional<std::string_view> owner_path(std::string_view name) {
  if (Site::names_layer_quantizer(name)) {
    return parent_of(parent_of(name));
  }
  if (Site::of_member(name, Placement::kProduct).role == Role::kTensor) {
    return std::nullopt;
  }
  return parent_of(name);
}

} // namespace

bool may_be_gained(
    const std::vector<Member>& members,
    const std::vector<size_t>& known,
    const std::vector<size_t>& unknown,
    Extent extent) {
  const auto declaration = [&](size_t i) {
    const Quantizer& quantizer = *members[i].quantizer;
    return std::tuple(
        members[i].declared_by,
        quantizer.site().home,
        extent == Extent::kSite ? quantizer.site().prefix
                                : quantizer.member_name());
  };
  std::set<std::tuple<std::string, Home, std::string>> established;
  for (const size_t i : known) {
    established.insert(declaration(i));
  }
  return !known.empty() && std::ranges::all_of(unknown, [&](size_t i) {
    const Site& site = members[i].site();
    // One wrap may serve many stock modules, of which a program uses some.
    return (site.home == Home::kStockModule && extent == Extent::kSite) ||
           (site.role != Role::kTensor &&
            !established.contains(declaration(i)));
  });
}

bool may_be_lost(
    ModelRef model,
    const std::vector<Member>& members,
    const std::string& name) {
  const auto owner = owner_path(name);
  if (!owner) {
    return false;
  }
  if (const torch::nn::Module* module = ModelAccess::module(model)) {
    return find_submodule(*module, *owner) != nullptr;
  }
  // A Collector's names are "<class>.<order>.<member>", and it knows nothing of
  // an object without quantizers.
  return std::ranges::none_of(members, [&](const Member& member) {
    return member.quantizer->owner_class() == parent_of(*owner) &&
           "." + member.quantizer->member_name() == name.substr(owner->size());
  });
}

} // namespace attnquant::detail
