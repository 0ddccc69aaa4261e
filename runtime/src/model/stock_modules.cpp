#include "model/stock_modules.h"

#include "model/collection.h"

#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>

#include <algorithm>

namespace attnquant {
namespace detail {
namespace {

namespace nn = torch::nn;

constexpr std::array kOperandRoles{Role::kQuery, Role::kKey, Role::kValue};

struct StockTable {
  struct Entry {
    OperandQuantizers quantizers;
    bool was_called = false;
  };

  /// Also guards the holders.
  std::recursive_mutex mutex;
  /// By the attention's `out_proj`. Unlike the attention itself, that always
  /// has a shared pointer, and goes with a copy.
  std::map<std::weak_ptr<const nn::Module>, Entry, std::owner_less<>> entries;
  /// Where the first of each kind was declared: any StockQuantizers, and one
  /// whose owner is no module, which may be given any.
  std::optional<Caller> any_wrap;
  std::optional<Caller> ownerless_wrap;
  std::atomic<int64_t> waiting_holders = 0;
  /// By label, how many have been numbered.
  std::map<std::string, int64_t> counts;

  std::string numbered(const std::string& label) {
    const std::lock_guard lock(mutex);
    return formatted("{}.{}", label, counts[label]++);
  }
};

StockTable& stock_table() {
  static auto* const table = new StockTable;
  return *table;
}

OperandQuantizers operand_quantizers(
    const std::string& prefix,
    c10::function_ref<std::shared_ptr<Quantizer>(const Site&)> make) {
  OperandQuantizers quantizers;
  std::ranges::transform(kOperandRoles, quantizers.begin(), [&](Role role) {
    return make({.role = role, .prefix = prefix});
  });
  return quantizers;
}

/// As a class does that derives from it, and has a `forward` of its own.
bool has_own_quantizers(const nn::Module& attention) {
  return std::ranges::any_of(attention.children(), [](const auto& child) {
    return child->template as<Quantizer>() != nullptr;
  });
}

/// Null if it has none. The table must be locked.
StockTable::Entry* find_entry(const nn::MultiheadAttentionImpl& attention) {
  auto& entries = stock_table().entries;
  const auto found = entries.find(attention.out_proj.ptr());
  return found == entries.end() ? nullptr : &found->second;
}

/// `prefix` starts the environment's names for its quantizers.
StockTable::Entry& add_entry(
    const nn::MultiheadAttentionImpl& attention,
    const std::string& prefix,
    Caller source) {
  std::erase_if(stock_table().entries, [](const auto& entry) {
    return entry.first.expired();
  });
  const auto make = [&](Site site) {
    site.home = Home::kStockModule;
    site.module_label = prefix;
    auto quantizer = Quantizer::make(
        class_name(typeid(nn::MultiheadAttentionImpl)),
        site.name_of(site.role),
        site);
    quantizer->set_source(source);
    return quantizer;
  };
  return stock_table().entries[attention.out_proj.ptr()] = {operand_quantizers(
             has_own_quantizers(attention) ? "stock_" : "", make)};
}

/// Gives its quantizers to each wrapped attention in `module`.
void enroll(
    const nn::Module& module,
    const std::string& path,
    const StockContext& outer) {
  const StockContext context = outer.below(module, path);
  if (context.is_wrapped) {
    context.list(module, path);
  }
  for (const auto& child : module.named_children()) {
    if (child.value()) {
      enroll(*child.value(), path + child.key() + ".", context);
    }
  }
}

template <typename... Kinds>
bool is_one_of(const nn::Module& module) {
  return (module.as<Kinds>() || ...);
}

/// Whether LibTorch's code calls its children.
bool calls_children(const nn::Module& module) {
  return is_one_of<
      nn::TransformerEncoderLayerImpl,
      nn::TransformerDecoderLayerImpl,
      nn::TransformerEncoderImpl,
      nn::TransformerDecoderImpl,
      nn::TransformerImpl,
      nn::SequentialImpl,
      nn::ModuleListImpl>(module);
}

void for_each_attention(
    const nn::Module& module,
    c10::function_ref<void(const nn::MultiheadAttentionImpl&)> visit) {
  if (const auto* attention = module.as<nn::MultiheadAttentionImpl>()) {
    return visit(*attention);
  }
  for (const auto& child : module.children()) {
    // Most are layers without children, and asking for those is quickest.
    if (child && !child->children().empty() &&
        (child->as<nn::MultiheadAttentionImpl>() ? !has_own_quantizers(*child)
                                                 : calls_children(*child))) {
      for_each_attention(*child, visit);
    }
  }
}

} // namespace

StockHolder::StockHolder(
    std::string owner_class, Caller declared, bool is_child)
    : Module("attnquant::StockQuantizers"),
      owner_class_(std::move(owner_class)),
      declared_(declared),
      is_child_(is_child),
      label_(is_child ? stock_table().numbered(owner_class_) : owner_class_) {}

StockHolder::~StockHolder() {
  set_waiting(false);
}

void StockHolder::set_waiting(bool is_waiting) {
  stock_table().waiting_holders +=
      int{is_waiting} - int{is_waiting_.exchange(is_waiting)};
}

void StockHolder::remember(
    const std::string& path, const OperandQuantizers& quantizers) {
  by_path_[path] = quantizers;
}

StockHolder::ByPath StockHolder::list() {
  const std::lock_guard lock(stock_table().mutex);
  if (const auto owner = owner_.lock()) {
    adopt_below(**owner);
    enroll(**owner, "", {});
  }
  return by_path_;
}

void StockHolder::watch(
    const Module& module, const Module* owner, const StockCall& call) {
  const Caller caller = call.caller();
  if (owner) {
    adopt_below(*owner);
  } else if (is_child_) {
    fail(
        "{}:{}: the StockQuantizers of a module needs `*this` as its second "
        "argument",
        caller.file_name(),
        caller.line());
  }
  StockTable& table = stock_table();
  for_each_attention(module, [&](const nn::MultiheadAttentionImpl& attention) {
    std::unique_lock lock(table.mutex);
    if (owner && !find_entry(attention)) {
      enroll(*owner, "", {});
    }
    StockTable::Entry* entry = find_entry(attention);
    if (!entry) {
      // It can only go by the order of first calls.
      entry = &add_entry(attention, table.numbered(label_) + ".", caller);
    }
    if (!std::exchange(entry->was_called, true)) {
      for (const auto& quantizer : entry->quantizers) {
        quantizer->set_source(caller);
      }
    }
    lock.unlock();
    const nn::MultiheadAttentionOptions& options = attention.options;
    call.watch(
        {attention._qkv_same_embed_dim ? attention.in_proj_weight
                                       : attention.q_proj_weight,
         options.num_heads(),
         options.embed_dim(),
         attention.bias_k.defined() + options.add_zero_attn()},
        entry->quantizers);
  });
}

void StockHolder::adopt_below(const nn::Module& model) {
  StockTable& table = stock_table();
  if (table.waiting_holders == 0) {
    return;
  }
  const std::lock_guard lock(table.mutex);
  for (const auto& child : model.children()) {
    auto* holder = child ? child->as<StockHolder>() : nullptr;
    if (holder && holder->is_waiting_) {
      for (const auto& [path, quantizers] : holder->by_path_) {
        const nn::Module* found = find_submodule(model, path);
        if (const auto* attention =
                found ? found->as<nn::MultiheadAttentionImpl>() : nullptr) {
          table.entries[attention->out_proj.ptr()] = {quantizers};
        }
      }
      holder->set_waiting(false);
    } else if (child) {
      adopt_below(*child);
    }
  }
}

std::shared_ptr<nn::Module> StockHolder::clone(
    const std::optional<torch::Device>& device) const {
  auto copy = std::make_shared<StockHolder>(owner_class_, declared_, is_child_);
  copy->copy_from(*this, device);
  return copy;
}

void StockHolder::clone_(
    Module& other, const std::optional<torch::Device>& device) {
  copy_from(dynamic_cast<const StockHolder&>(other), device);
}

void StockHolder::copy_from(
    const StockHolder& other, std::optional<c10::Device> device) {
  const std::lock_guard lock(stock_table().mutex);
  by_path_.clear();
  for (const auto& [path, quantizers] : other.by_path_) {
    // The environment configures a clone's as new ones.
    if (std::ranges::any_of(quantizers, [](const auto& quantizer) {
          return quantizer->care() == Care::kNone &&
                 (!quantizer->is_off() || quantizer->state().plan);
        })) {
      std::ranges::transform(
          quantizers, by_path_[path].begin(), [&](const auto& quantizer) {
            return std::static_pointer_cast<Quantizer>(
                quantizer->clone(device));
          });
    }
  }
  set_waiting(!by_path_.empty());
}

StockContext StockContext::below(
    const nn::Module& parent, const std::string& prefix) const {
  StockContext inner = *this;
  if (std::string name = class_name(typeid(parent));
      !name.starts_with("torch::nn::")) {
    inner.user_class = std::move(name);
    // Whoever calls a class that derives from a stock module wraps that.
    inner.is_wrapped &=
        calls_children(parent) || is_one_of<nn::MultiheadAttentionImpl>(parent);
  }
  for (const auto& child : parent.children()) {
    if (auto* own = child ? child->as<StockHolder>() : nullptr) {
      inner = {inner.user_class, true, own, prefix.size()};
    }
  }
  return inner;
}

std::optional<OperandQuantizers> StockContext::list(
    const nn::Module& module, const std::string& path) const {
  const auto* attention = module.as<nn::MultiheadAttentionImpl>();
  if (!attention) {
    return std::nullopt;
  }
  StockTable& table = stock_table();
  const std::lock_guard lock(table.mutex);
  const std::optional<Caller> wrap = is_wrapped ? holder->declared()
                                     : user_class.empty()
                                         ? table.any_wrap
                                         : table.ownerless_wrap;
  const std::string own_path = path.substr(holder_depth);
  const StockTable::Entry* entry = find_entry(*attention);
  if (!entry && wrap) {
    entry = &add_entry(
        *attention,
        is_wrapped ? holder->label() + "." + own_path
                   : table.numbered("stock") + ".",
        *wrap);
  }
  if (!entry) {
    return std::nullopt;
  }
  if (holder) {
    holder->remember(own_path, entry->quantizers);
  }
  return entry->quantizers;
}

} // namespace detail

void StockQuantizers::bind(const detail::Owner& owner, std::string_view name) {
  using namespace detail;
  const std::string key(name);
  holder_ = owner.module ? find_child<StockHolder>(owner, key) : nullptr;
  if (!holder_) {
    holder_ = std::make_shared<StockHolder>(
        owner.function ? owner.function : class_name(*owner.type),
        owner.declared,
        /*is_child=*/owner.module != nullptr);
    if (owner.module) {
      owner.module->register_module(key, holder_);
      presence_.owner =
          std::make_shared<const torch::nn::Module*>(owner.module);
      holder_->set_owner(presence_.owner);
      Collection::offer(holder_);
    }
  }
  StockTable& table = stock_table();
  const std::lock_guard lock(table.mutex);
  table.any_wrap = table.any_wrap.value_or(owner.declared);
  if (!owner.module) {
    table.ownerless_wrap = table.ownerless_wrap.value_or(owner.declared);
  }
}

void StockQuantizers::watch(
    const torch::nn::Module& module,
    const torch::nn::Module* owner,
    const detail::StockCall& call) const {
  holder_->watch(module, owner, call);
}

void StockQuantizers::watch(
    const torch::nn::AnyModule& module,
    const torch::nn::Module* owner,
    const detail::StockCall& call) const {
  if (!module.is_empty()) {
    watch(*module.ptr(), owner, call);
  }
}

void MhaQuantizers::bind(const detail::Owner& owner, std::string_view name) {
  using namespace detail;
  constexpr std::string_view kEnding = "_quantizers";
  name.remove_suffix(name.ends_with(kEnding) ? kEnding.size() : 0);
  quantizers_ =
      operand_quantizers(std::string(name) + "_", [&](const Site& site) {
        return Quantizer::bind(owner, site.name_of(site.role), site);
      });
}

} // namespace attnquant
