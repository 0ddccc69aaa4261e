#include "model/free_functions.h"

#include <algorithm>
#include <filesystem>

namespace attnquant::detail {
namespace {

struct FreeRegistry {
  struct Entry {
    std::shared_ptr<Quantizer> quantizer;
    /// Units may reach one header by different paths.
    std::pair<std::filesystem::path, uint32_t> file_name_and_line;
  };

  std::mutex mutex;
  /// By function and member.
  std::map<std::pair<std::string, std::string>, Entry> entries;
};

FreeRegistry& free_registry() {
  static auto* const registry = new FreeRegistry;
  return *registry;
}

} // namespace

std::shared_ptr<Quantizer> free_quantizer(
    const Owner& function, const std::string& name, Site site) {
  const Caller declared = function.declared;
  const std::pair place(
      std::filesystem::path(declared.file_name()).filename(), declared.line());
  FreeRegistry& registry = free_registry();
  const std::lock_guard lock(registry.mutex);
  auto& [quantizer, first_place] = registry.entries[{function.function, name}];
  if (!quantizer) {
    site.home = Home::kFunction;
    quantizer = Quantizer::make(function.function, name, std::move(site));
    quantizer->set_source(declared);
    first_place = place;
  } else if (place != first_place) {
    tell(formatted(
        "warning: {} and {}:{} both declare {}.{}, so they share its scales. "
        "Change the function's name in one of the two strings",
        quantizer->source(),
        declared.file_name(),
        declared.line(),
        function.function,
        name));
  }
  return quantizer;
}

std::vector<Member> free_members() {
  std::vector<Member> members;
  FreeRegistry& registry = free_registry();
  const std::lock_guard lock(registry.mutex);
  members.reserve(registry.entries.size());
  for (const auto& [key, entry] : registry.entries) {
    members.push_back(
        describe(collected_name(*entry.quantizer, 0), entry.quantizer));
  }
  std::ranges::stable_sort(members, {}, [](const Member& member) {
    return std::pair(member.site_name(), member.site().role);
  });
  return members;
}

} // namespace attnquant::detail
