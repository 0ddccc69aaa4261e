// Finding the quantizers of a module tree or of a Collector.
#pragma once

#include <attnquant/model.h>

#include "model/quantizer.h"
#include "recipe/resolve.h"

#include <map>
#include <thread>
#include <vector>

namespace attnquant::detail {

struct Member {
  const Site& site() const {
    return quantizer->site();
  }
  bool is_at_cache() const {
    return site().placement != Placement::kProduct;
  }
  bool is_scoped() const {
    return !quantizer->scope().empty();
  }
  bool is_packed() const {
    return site().placement == Placement::kPacked;
  }
  /// The index of the member of the same site with this role.
  std::optional<size_t> sibling(std::optional<Role> role) const {
    const auto found = role ? site_members.find(*role) : site_members.end();
    return found == site_members.end() ? std::nullopt
                                       : std::optional(found->second);
  }
  /// What the dotted names of the site's members start with.
  std::string site_name() const {
    return target.name.substr(
               0, target.name.size() - quantizer->member_name().size()) +
           site().prefix;
  }

  Target target;
  std::shared_ptr<Quantizer> quantizer;
  /// For a weight quantizer whose layer is registered beside it.
  at::Tensor weight = {};
  std::map<Role, size_t> site_members = {};
  /// The class or function whose source gave the model this quantizer.
  std::string declared_by = {};
  /// Its site has run inside a Scope, so it need not run outside one.
  bool has_scopes = false;
  /// As Quantizer::source.
  std::string source = {};
};

/// Without its site's other members.
Member describe(std::string name, std::shared_ptr<Quantizer> quantizer);
/// Fills in `site_members`, and marks the whole of a site that is cached.
void link_sites(std::vector<Member>& members);

/// Makes the list end with each site's stand-ins for all the scopes that any of
/// its members has been in, and links the sites.
void list_scopes(std::vector<Member>& members);

/// Whether `list_scopes` would now list more.
bool has_new_scopes(std::vector<Member> members);

/// "<class>.<order>.<member>". Those of a function or a stock module have an
/// order of their own, or need none.
std::string collected_name(const Quantizer& quantizer, int64_t order);

/// Null if there is none. `path` may end with a dot.
const torch::nn::Module* find_submodule(
    const torch::nn::Module& module, std::string_view path);

/// What a Collector has gathered.
class Collection {
 public:
  Collection();
  ~Collection();
  Collection(const Collection&) = delete;
  Collection& operator=(const Collection&) = delete;

  /// Adds a new quantizer to each collection that this thread has open.
  static void offer(const std::shared_ptr<Quantizer>& quantizer);
  /// Its modules may not exist yet.
  static void offer(const std::shared_ptr<StockHolder>& holder);

  void close();
  /// Those that are still alive.
  std::vector<Member> members() const;

 private:
  const std::thread::id thread_ = std::this_thread::get_id();
  std::vector<std::pair<std::string, std::weak_ptr<Quantizer>>> gathered_;
  std::vector<std::pair<std::string, std::weak_ptr<StockHolder>>> holders_;
  /// By class and member name.
  std::map<std::pair<std::string, std::string>, int64_t> counts_;
};

struct ModelAccess {
  /// Each quantizer once, in a stable order.
  static std::vector<Member> members(ModelRef model);
  static ModelRef free_functions() {
    return {};
  }
  /// Null unless the model is one.
  static const torch::nn::Module* module(ModelRef model) {
    return model.module_;
  }
};

/// Fails, with the likely causes, if there are none.
std::vector<Member> require_members(ModelRef model);

} // namespace attnquant::detail
