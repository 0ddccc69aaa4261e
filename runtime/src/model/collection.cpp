#include "model/collection.h"

#include "base/error.h"
#include "model/free_functions.h"
#include "model/stock_modules.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <unordered_set>

namespace attnquant {
namespace detail {
namespace {

std::mutex collections_mutex;
std::vector<Collection*> open_collections;

/// In ModelOpt the layer is the parent of its quantizers, and recipes say so.
void describe_layer(const torch::nn::Module& layer, Member& member) {
  std::string name = class_name(typeid(layer));
  if (member.quantizer->site().role == Role::kWeight &&
      name.starts_with("torch::nn::")) {
    const auto parameters = layer.named_parameters(/*recurse=*/false);
    if (const at::Tensor* weight = parameters.find("weight")) {
      member.weight = *weight;
    }
  }
  member.target.classes.push_back(std::move(name));
}

void gather(
    const torch::nn::Module& parent,
    const std::string& prefix,
    const StockContext& outer,
    std::unordered_set<const torch::nn::Module*>& seen,
    std::vector<Member>& members) {
  const StockContext stock = outer.below(parent, prefix);
  if (const auto quantizers = stock.list(parent, prefix);
      quantizers && seen.insert(quantizers->front().get()).second) {
    for (const auto& quantizer : *quantizers) {
      Member& member = members.emplace_back(
          describe(prefix + quantizer->member_name(), quantizer));
      member.target.classes.push_back(class_name(typeid(parent)));
      member.declared_by = stock.user_class;
    }
  }
  const auto children = parent.named_children();
  for (const auto& child : children) {
    if (!child.value() || !seen.insert(child.value().get()).second) {
      continue;
    }
    const auto quantizer = std::dynamic_pointer_cast<Quantizer>(child.value());
    if (!quantizer) {
      gather(*child.value(), prefix + child.key() + ".", stock, seen, members);
      continue;
    }
    Member member = describe(prefix + quantizer->member_name(), quantizer);
    member.target.classes.push_back(class_name(typeid(parent)));
    const std::string& layer_name = member.site().prefix;
    if (const auto* layer =
            children.find(layer_name.substr(0, layer_name.size() - 1));
        member.site().is_of_layer() && layer && *layer) {
      describe_layer(**layer, member);
    }
    members.push_back(std::move(member));
  }
}

} // namespace

Member describe(std::string name, std::shared_ptr<Quantizer> quantizer) {
  Target target{std::move(name), std::nullopt, {quantizer->owner_class()}};
  if (const Site& site = quantizer->site(); site.is_of_layer()) {
    target.op = site.layer == Layer::kLinear ? Op::kLinear : Op::kConv;
  } else if (site.role != Role::kTensor) {
    target.op = Op::kAttention;
  }
  Member member{std::move(target), std::move(quantizer)};
  member.target.is_cached =
      member.is_at_cache() || member.quantizer->has_kv_cache();
  member.declared_by = member.quantizer->owner_class();
  member.source = member.quantizer->source();
  return member;
}

void link_sites(std::vector<Member>& members) {
  std::map<std::string, std::map<Role, size_t>> sites;
  for (size_t i = 0; i < members.size(); ++i) {
    sites[members[i].site_name()][members[i].site().role] = i;
  }
  for (Member& member : members) {
    member.site_members = sites[member.site_name()];
    for (const auto& [role, sibling] : member.site_members) {
      member.target.is_cached |= members[sibling].target.is_cached;
    }
  }
}

void list_scopes(std::vector<Member>& members) {
  std::erase_if(members, std::mem_fn(&Member::is_scoped));
  link_sites(members);
  // So that layers.2 comes before layers.10.
  const auto is_earlier = [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  };
  std::map<std::string, std::set<size_t>, decltype(is_earlier)> by_scope;
  for (const Member& member : members) {
    for (const std::string& scope : member.quantizer->scopes()) {
      for (const auto& [role, sibling] : member.site_members) {
        by_scope[scope].insert(sibling);
      }
    }
  }
  for (const auto& [scope, declared] : by_scope) {
    for (const size_t i : declared) {
      Member scoped = members[i];
      scoped.target.name = scoped_name(scope, scoped.target.name);
      scoped.quantizer = scoped.quantizer->in_scope(scope);
      scoped.has_scopes = false;
      members[i].has_scopes = true;
      members.push_back(std::move(scoped));
    }
  }
  if (!by_scope.empty()) {
    link_sites(members);
  }
}

bool has_new_scopes(std::vector<Member> members) {
  const size_t listed = members.size();
  list_scopes(members);
  return members.size() > listed;
}

std::string collected_name(const Quantizer& quantizer, int64_t order) {
  if (quantizer.site().home == Home::kFunction) {
    return quantizer.owner_class() + "." + quantizer.member_name();
  }
  if (quantizer.site().home == Home::kStockModule) {
    return quantizer.site().module_label + quantizer.member_name();
  }
  return formatted(
      "{}.{}.{}", quantizer.owner_class(), order, quantizer.member_name());
}

const torch::nn::Module* find_submodule(
    const torch::nn::Module& module, std::string_view path) {
  if (path.empty()) {
    return &module;
  }
  const std::string key(path.substr(0, path.find('.')));
  path.remove_prefix(std::min(key.size() + 1, path.size()));
  const auto children = module.named_children();
  const auto* child = children.find(key);
  return child && *child ? find_submodule(**child, path) : nullptr;
}

Collection::Collection() {
  const std::lock_guard lock(collections_mutex);
  open_collections.push_back(this);
}

Collection::~Collection() {
  close();
}

void Collection::close() {
  const std::lock_guard lock(collections_mutex);
  std::erase(open_collections, this);
}

void Collection::offer(const std::shared_ptr<Quantizer>& quantizer) {
  const std::lock_guard lock(collections_mutex);
  for (Collection* collection : open_collections) {
    if (collection->thread_ == std::this_thread::get_id()) {
      const int64_t order =
          collection
              ->counts_[{quantizer->owner_class(), quantizer->member_name()}]++;
      collection->gathered_.emplace_back(
          collected_name(*quantizer, order), quantizer);
    }
  }
}

void Collection::offer(const std::shared_ptr<StockHolder>& holder) {
  const std::lock_guard lock(collections_mutex);
  for (Collection* collection : open_collections) {
    if (collection->thread_ == std::this_thread::get_id()) {
      const std::string& owner = holder->owner_class();
      collection->holders_.emplace_back(
          formatted("{}.{}.", owner, collection->counts_[{owner, ""}]++),
          holder);
    }
  }
}

std::vector<Member> Collection::members() const {
  std::unique_lock lock(collections_mutex);
  const auto holders = holders_;
  std::vector<Member> members;
  for (const auto& [name, weak] : gathered_) {
    if (auto quantizer = weak.lock()) {
      members.push_back(describe(name, std::move(quantizer)));
    }
  }
  lock.unlock();
  for (const auto& [prefix, weak] : holders) {
    if (const auto holder = weak.lock()) {
      for (const auto& [path, quantizers] : holder->list()) {
        for (const auto& quantizer : quantizers) {
          members.push_back(
              describe(prefix + path + quantizer->member_name(), quantizer));
          members.back().declared_by = holder->owner_class();
        }
      }
    }
  }
  return members;
}

std::vector<Member> ModelAccess::members(ModelRef model) {
  std::vector<Member> members;
  if (model.collector_) {
    members = model.collector_->collection_->members();
  } else if (model.module_) {
    StockHolder::adopt_below(*model.module_);
    std::unordered_set<const torch::nn::Module*> seen;
    gather(*model.module_, "", {}, seen, members);
  } else {
    members = free_members();
  }
  list_scopes(members);
  return members;
}

std::vector<Member> require_members(ModelRef model) {
  std::vector<Member> members = ModelAccess::members(model);
  if (members.empty()) {
    fail(
        "the model has no quantizers. Run attnquant on its source. If its "
        "attention is no registered torch::nn::Module, construct the model "
        "while an attnquant::Collector is open, and pass the collector. For "
        "attention in free functions, pass attnquant::free_quantizers(), and "
        "for a stock module that no module holds, that module itself");
  }
  return members;
}

} // namespace detail

Collector::Collector() : collection_(std::make_unique<detail::Collection>()) {}

Collector::~Collector() = default;

void Collector::close() {
  collection_->close();
}

ModelRef free_quantizers() {
  return detail::ModelAccess::free_functions();
}

std::vector<std::pair<std::string, TensorQuantizer>> named_quantizers(
    ModelRef model) {
  std::vector<std::pair<std::string, TensorQuantizer>> result;
  for (const detail::Member& member : detail::ModelAccess::members(model)) {
    result.emplace_back(member.target.name, member.quantizer->handle());
  }
  return result;
}

} // namespace attnquant
