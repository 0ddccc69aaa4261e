// The quantizers of each nn::MultiheadAttention. A child would break its
// `clone()`, so they are kept in a table beside it.
#pragma once

#include "model/quantizer.h"

namespace attnquant::detail {

/// Stands behind a StockQuantizers. As a child of its owner, it shows that the
/// owner's stock modules are wrapped, and carries their quantizers into a
/// clone.
class StockHolder final : public torch::nn::Module {
 public:
  using ByPath = std::map<std::string, OperandQuantizers>;

  StockHolder(std::string owner_class, Caller declared, bool is_child);
  ~StockHolder() override;

  const std::string& owner_class() const {
    return owner_class_;
  }
  /// What the environment's names for its modules start with.
  const std::string& label() const {
    return label_;
  }
  Caller declared() const {
    return declared_;
  }
  void set_owner(std::weak_ptr<const Module*> owner) {
    owner_ = std::move(owner);
  }

  /// `path` leads from the owner to their module, and ends with a dot.
  void remember(const std::string& path, const OperandQuantizers& quantizers);
  /// Those of the owner's modules, as far as they can be found.
  ByPath list();
  /// Gives `call` each attention that `module` runs inside LibTorch.
  void watch(const Module& module, const Module* owner, const StockCall& call);

  /// A clone's holder has quantizers that have not met their modules yet.
  /// This brings them together, in all of a model.
  static void adopt_below(const torch::nn::Module& model);

  std::shared_ptr<Module> clone(
      const std::optional<torch::Device>& device) const override;
  bool is_serializable() const override {
    return false;
  }

 private:
  void clone_(
      Module& other, const std::optional<torch::Device>& device) override;
  void copy_from(const StockHolder& other, std::optional<c10::Device> device);
  void set_waiting(bool is_waiting);

  const std::string owner_class_;
  const Caller declared_;
  const bool is_child_;
  const std::string label_;
  std::weak_ptr<const Module*> owner_;
  ByPath by_path_;

  std::atomic<bool> is_waiting_ = false;
};

/// What wraps a module's calls, as far as the way down to it shows.
struct StockContext {
  /// For the children of `parent`, whose names start with `prefix`.
  StockContext below(
      const torch::nn::Module& parent, const std::string& prefix) const;

  /// None if `module` is no nn::MultiheadAttention, or if nothing wraps it.
  /// `path` ends with a dot, or is empty.
  std::optional<OperandQuantizers> list(
      const torch::nn::Module& module, const std::string& path) const;

  /// The class of the nearest module that is the user's. Empty if none is.
  std::string user_class = {};
  bool is_wrapped = false;
  /// The nearest, and the length of its owner's prefix.
  StockHolder* holder = nullptr;
  size_t holder_depth = 0;
};

} // namespace attnquant::detail
