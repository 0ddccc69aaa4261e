#include "model/collection.h"

#include "base/error.h"

#include <mutex>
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
    std::unordered_set<const torch::nn::Module*>& seen,
    std::vector<Member>& members) {
  const auto children = parent.named_children();
  for (const auto& child : children) {
    if (!child.value() || !seen.insert(child.value().get()).second) {
      continue;
    }
    const auto quantizer = std::dynamic_pointer_cast<Quantizer>(child.value());
    if (!quantizer) {
      gather(*child.value(), prefix + child.key() + ".", seen, members);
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
  return {std::move(target), std::move(quantizer)};
}

void link_sites(std::vector<Member>& members) {
  std::map<std::string, std::map<Role, size_t>> sites;
  for (size_t i = 0; i < members.size(); ++i) {
    sites[members[i].site_name()][members[i].site().role] = i;
  }
  for (Member& member : members) {
    member.site_members = sites[member.site_name()];
  }
}

std::string collected_name(const Quantizer& quantizer, int64_t order) {
  return formatted(
      "{}.{}.{}", quantizer.owner_class(), order, quantizer.member_name());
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

std::vector<Member> Collection::members() const {
  const std::lock_guard lock(collections_mutex);
  std::vector<Member> members;
  for (const auto& [name, weak] : gathered_) {
    if (auto quantizer = weak.lock()) {
      members.push_back(describe(name, std::move(quantizer)));
    }
  }
  return members;
}

std::vector<Member> ModelAccess::members(ModelRef model) {
  std::vector<Member> members;
  if (model.collector_) {
    members = model.collector_->collection_->members();
  } else {
    std::unordered_set<const torch::nn::Module*> seen;
    gather(*model.module_, "", seen, members);
  }
  link_sites(members);
  return members;
}

std::vector<Member> require_members(ModelRef model) {
  std::vector<Member> members = ModelAccess::members(model);
  if (members.empty()) {
    fail(
        "the model has no quantizers. Run attnquant on its source. If its "
        "attention is no registered torch::nn::Module, construct the model "
        "while an attnquant::Collector is open, and pass the collector");
  }
  return members;
}

} // namespace detail

Collector::Collector() : collection_(std::make_unique<detail::Collection>()) {}

Collector::~Collector() = default;

void Collector::close() {
  collection_->close();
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
