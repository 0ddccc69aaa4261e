// The module behind a TensorQuantizer handle.
#pragma once

#include <attnquant/recipe.h>
#include <attnquant/tensor_quantizer.h>

#include "base/error.h"
#include "base/libtorch.h"
#include "model/cache_tally.h"
#include "model/overflow.h"
#include "model/scopes.h"
#include "model/site.h"
#include "model/spread.h"
#include "model/steward.h"
#include "quant/codec.h"
#include "quant/observer.h"

#include <map>
#include <mutex>

namespace attnquant::detail {

class Layout;
class Probe;
struct CachedTokens;
namespace packed {
class Coding;
} // namespace packed

enum class Mode {
  kOff,
  /// Part of a running calibration: observes if it has to, and rounds nothing.
  kCalibrating,
  /// Calls only read the state, and take no lock.
  kFrozen,
  /// Observes, then rounds.
  kTraining,
};

/// What the Steward has to do with a quantizer.
enum class Care {
  kNone,
  /// It will be configured at its first use.
  kWaiting,
  kKept,
};

// The notes of quantizers that are off only for want of data. State files hold
// them, and loading and merging read them.
inline constexpr const char* kUnreachedNote = "calibration never reached it";
/// A call outside any scope warns.
inline constexpr const char* kOnlyInScopesNote = "calibrated only in scopes";
/// A call fails.
inline constexpr const char* kLateScopeNote = "calibration never met its scope";

/// All that a recipe, a calibration or a state file sets.
struct State {
  State() = default;
  /// Off or frozen.
  State(std::string name, Setting setting, Statistics statistics);

  Scheme scheme() const {
    return Scheme(setting.cfg);
  }
  /// Empty without a codec.
  Statistics statistics() const {
    return codec ? codec->statistics() : Statistics();
  }
  /// Whether it is enabled and needs data.
  bool calibrates() const;
  /// Whether it needs the data twice.
  bool searches() const;
  /// Whether it has observed keys to balance, but none of their queries.
  bool lacks_queries() const;

  /// The dotted name, for messages and token masks.
  std::string name;
  Setting setting;
  Mode mode = Mode::kOff;
  /// Its scales are another model's, and must stay equal to them.
  bool is_fixed = false;
  Observer observer;
  /// Whether it was given tokens to observe, even if none of them counted.
  bool was_offered_data = false;
  /// While training: what it observes never reaches the model it was cloned
  /// from.
  bool is_clone = false;
  /// Shared by all that were unfrozen together, and their clones.
  std::shared_ptr<std::atomic<bool>> has_warned_of_clones;
  /// Null unless it is enabled and past its calibration.
  std::shared_ptr<const Codec> codec;
  Spread spread;
  Overflow overflow;
  /// While a q quantizer calibrates: its site's k, and whether that needs its
  /// input for a balance. In a scope, the two may come from different states.
  std::weak_ptr<Quantizer> keys;
  bool feeds_keys = false;

  /// That of its quantizer, or of its entry in a file. Empty outside any.
  std::string scope;
  /// Outside any scope: what the scopes get that have no state of their own.
  /// Null if they are off.
  std::shared_ptr<const ScopePlan> plan;
  /// Inside a scope: it came from `plan`, and holds only as long as that does.
  bool is_derived = false;
};

/// The warning for those that `lacks_queries`.
std::string describe_unbalanced(const std::vector<std::string>& names);

/// Its state is neither a buffer nor in its owner's archive, so checkpoints and
/// `to(dtype)` do not touch it.
class Quantizer final : public torch::nn::Module {
 public:
  Quantizer(std::string owner_class, std::string member_name, Site site);
  ~Quantizer() override;

  /// The quantizer of this name that a module or a function has, which is made
  /// if it is not there. Any other owner gets a new one.
  static std::shared_ptr<Quantizer> bind(
      const Owner& owner, const std::string& name, Site site);
  /// A new one, which open Collectors and the environment get to know.
  static std::shared_ptr<Quantizer> make(
      std::string owner_class, std::string member_name, Site site);
  static const std::shared_ptr<Quantizer>& of(const TensorQuantizer& handle) {
    return handle.impl_;
  }

  /// The one that a call on this thread means: itself, outside any Scope.
  Quantizer& in_scope() {
    const std::string* scope = current_scope();
    return C10_LIKELY(!scope) ? *this : *in_scope(*scope);
  }
  /// Makes it if it is new.
  std::shared_ptr<Quantizer> in_scope(const std::string& scope);
  /// Those that it has been in.
  std::vector<std::string> scopes() const;
  /// Objects to a call, if calibration did not meet the same scope or lack of
  /// one.
  void require_scope_calibrated() const;
  /// Empty for a quantizer that the program has declared.
  const std::string& scope() const {
    return scope_;
  }

  /// A class, or a function.
  const std::string& owner_class() const {
    return owner_class_;
  }
  const std::string& member_name() const {
    return member_name_;
  }
  const Site& site() const {
    return site_;
  }
  /// For messages: the dotted name, once a recipe has reached it.
  const std::string& path() const {
    return state_.name.empty() ? member_name_ : state_.name;
  }
  /// "<file>:<line>", if its name does not lead to the user's code.
  std::string source() const;
  void set_source(Caller caller);
  std::shared_ptr<Quantizer> shared();
  TensorQuantizer handle();

  Care care() const {
    return care_.load(std::memory_order_acquire);
  }
  void set_care(Care care);
  /// Comes before any use of its state.
  void prepare() const {
    if (C10_UNLIKELY(care() == Care::kWaiting)) {
      process_steward->configure(*this);
    }
  }

  bool is_off() const {
    prepare();
    return state_.mode == Mode::kOff;
  }
  /// Whether it is an int32 bias that is to be rounded now.
  bool derives_scale() const;
  /// The distance between the integers that `x` is rounded to. `x` may be
  /// undefined if that is static.
  at::Tensor step(const at::Tensor& x, c10::Device device) const;
  /// Fails unless it is enabled and observes nothing.
  const Codec& frozen_codec() const;

  at::Tensor forward(
      const at::Tensor& x, std::string_view layout, Caller caller);

  /// What `forward` returns for [..., token, channel], but nothing is observed.
  at::Tensor apply(
      const at::Tensor& x, int64_t head_axes, const at::Tensor& is_real) const;

  // For a KvCache, which does not call `forward`.

  /// Whether one has been built on it.
  bool has_kv_cache() const {
    return has_kv_cache_;
  }
  void note_kv_cache() {
    has_kv_cache_ = true;
  }
  const Config& config() const {
    return state_.setting.cfg;
  }
  /// Null unless it is enabled and frozen.
  const std::shared_ptr<const Codec>& storage_codec() const;
  /// Whether `apply` returns its input.
  bool is_identity() const;
  /// Changes with its state.
  uint64_t generation() const {
    return generation_;
  }
  /// Whether anything would come of `note_cached`.
  bool listens() const;
  /// Observes new tokens [batch, head, token, channel], and tells the probe.
  void note_cached(
      const at::Tensor& x, const CachedTokens& cached, Caller caller);
  /// Whether it is finding a balance, for which it needs `note_queries`.
  bool awaits_queries() const {
    return state_.mode == Mode::kCalibrating && state_.setting.enable &&
           state_.setting.cfg.balance;
  }
  /// `is_real` broadcasts against `q`, or is undefined.
  void note_queries(
      const at::Tensor& q, int64_t head_axes, const at::Tensor& is_real);
  CacheTally& cache_tally() {
    return *cache_tally_;
  }

  // For packed tensors, which may outlive it.

  /// Whether it is placed to give them, and has codes to give.
  bool packs() const {
    prepare();
    return packs_;
  }
  /// Of all the quantizers of the process.
  static bool any_packs();
  const std::shared_ptr<CacheTally>& shared_tally() const {
    return cache_tally_;
  }
  /// What it last packed with. Null after a change of state.
  std::shared_ptr<const packed::Coding> coding() const;
  void keep_coding(std::shared_ptr<const packed::Coding> coding);

  bool has_probe() const {
    return probe_ != nullptr;
  }
  /// For AttachedProbe.
  void set_probe(Probe* probe, size_t index) {
    probe_ = probe;
    probe_index_ = index;
  }
  /// Tells the probe, if there is one, that `x` became `y`.
  void tell_probe(
      const at::Tensor& x,
      const at::Tensor& y,
      std::string_view letters,
      Caller caller,
      const at::Tensor& clipped = {}) const;

  State state() const;
  /// Not while another thread calls `forward`.
  void set_state(State state);
  /// Where `to` last sent it.
  std::optional<c10::Device> device() const {
    return device_;
  }

  void to(torch::Device device, torch::Dtype dtype, bool non_blocking) override;
  void to(torch::Dtype dtype, bool non_blocking) override;
  void to(torch::Device device, bool non_blocking) override;
  std::shared_ptr<Module> clone(
      const std::optional<torch::Device>& device) const override;
  bool is_serializable() const override;

 private:
  void clone_(
      Module& other, const std::optional<torch::Device>& device) override;
  void copy_from(const Quantizer& other, std::optional<c10::Device> device);

  at::Tensor forward_watched(
      const at::Tensor& x, std::string_view letters, Caller caller);
  at::Tensor process(const at::Tensor& x, std::string_view letters);
  at::Tensor process_canonical(const at::Tensor& x, int64_t head_axes);
  void show_to_keys(const at::Tensor& q, std::string_view letters) const;
  void require_traceable(const Layout& layout) const;
  void watch_overflow(
      const at::Tensor& x, int64_t head_axes, const CachedTokens* cached);
  bool observes() const;
  bool rounds() const;
  void note_if_stray(Caller caller) const;
  /// What a cache would know of these new tokens, by the calls so far.
  CachedTokens guess_cached(const at::Tensor& x) const;
  void set_packs(bool packs);
  void observe_input(const at::Tensor& x, int64_t head_axes);
  /// `counts` broadcasts against `x`, or is undefined.
  void observe(
      const at::Tensor& x,
      int64_t head_axes,
      const at::Tensor& counts,
      bool is_cached = false);
  std::shared_ptr<const Codec> current_codec() const;

  const std::string owner_class_;
  const std::string member_name_;
  const Site site_;
  std::string scope_;
  std::string source_;
  /// Guards `scoped_`.
  mutable std::mutex scopes_mutex_;
  std::map<std::string, std::shared_ptr<Quantizer>> scoped_;
  mutable std::atomic<bool> has_warned_of_scopes_ = false;
  std::atomic<bool> has_kv_cache_ = false;
  std::atomic<Care> care_ = Care::kNone;
  std::optional<c10::Device> device_;
  Probe* probe_ = nullptr;
  size_t probe_index_ = 0;
  /// Guards the observer, and while training the codec.
  mutable std::mutex mutex_;
  State state_;
  uint64_t generation_ = 0;
  const std::shared_ptr<CacheTally> cache_tally_ =
      std::make_shared<CacheTally>();
  bool packs_ = false;
  std::shared_ptr<const packed::Coding> coding_;
  /// For `guess_cached`.
  mutable int64_t held_tokens_ = 0;
};

/// The name of a class, as its source spells it.
std::string class_name(const std::type_info& type);

/// The child of a module that has this name and type. Null if it has none of
/// the name.
template <typename Child>
std::shared_ptr<Child> find_child(const Owner& owner, const std::string& name) {
  const auto children = owner.module->named_children();
  const auto* child = children.find(name);
  auto found = child ? std::dynamic_pointer_cast<Child>(*child) : nullptr;
  if (child && !found) {
    fail(
        "{} already has a submodule '{}' that is no quantizer",
        class_name(*owner.type),
        name);
  }
  return found;
}

} // namespace attnquant::detail
