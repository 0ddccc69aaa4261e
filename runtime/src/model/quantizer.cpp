#include "model/quantizer.h"

#include "base/error.h"
#include "model/collection.h"
#include "model/free_functions.h"
#include "model/strays.h"
#include "model/token_mask.h"
#include "quant/fake_quant.h"
#include "scheme/layout.h"

#include <c10/util/Type.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant::detail {
namespace {

std::atomic<int64_t> packing_quantizers = 0;

} // namespace

std::string class_name(const std::type_info& type) {
  std::string name = c10::demangle(type.name());
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (size_t at = 0; (at = name.find(kAnonymous)) != std::string::npos;) {
    name.erase(at, kAnonymous.size());
  }
  return name;
}

State::State(std::string name, Setting setting, Statistics statistics)
    : name(std::move(name)), setting(std::move(setting)) {
  const bool is_enabled = this->setting.enable;
  if (is_enabled) {
    codec = std::make_shared<Codec>(this->setting.cfg, std::move(statistics));
  }
  const std::string& note = this->setting.note;
  if (is_enabled || scheme().leaves_rotated || note == kOnlyInScopesNote ||
      note == kLateScopeNote) {
    mode = Mode::kFrozen;
  }
}

bool State::calibrates() const {
  return setting.enable && scheme().needs_calibration;
}

bool State::searches() const {
  return setting.enable && scheme().calibrates_range &&
         setting.cfg.calibrator.method == Calibrator::Method::kMseSearch;
}

bool State::lacks_queries() const {
  return setting.enable && setting.cfg.balance && observer.has_data() &&
         !observer.balance().has_queries();
}

std::string describe_unbalanced(const std::vector<std::string>& names) {
  return formatted(
      "calibration showed these no queries, so their channels are not "
      "balanced: {}. The queries must pass the q_bmm_quantizer beside a k "
      "quantizer, or go to KvCache::attend",
      fmt::join(names, ", "));
}

Quantizer::Quantizer(
    std::string owner_class, std::string member_name, Site site)
    : Module("attnquant::TensorQuantizer"),
      owner_class_(std::move(owner_class)),
      member_name_(std::move(member_name)),
      site_(std::move(site)) {}

Quantizer::~Quantizer() {
  set_packs(false);
}

std::shared_ptr<Quantizer> Quantizer::bind(
    const Owner& owner, const std::string& name, Site site) {
  if (owner.function) {
    return free_quantizer(owner, name, std::move(site));
  }
  std::string key = name;
  if (site.is_of_layer()) {
    // LibTorch refuses a dot in the name of a child.
    std::ranges::replace(key, '.', '/');
  }
  if (auto child = owner.module ? find_child<Quantizer>(owner, key) : nullptr) {
    return child;
  }
  auto created = make(class_name(*owner.type), name, std::move(site));
  if (owner.module) {
    owner.module->register_module(key, created);
  }
  return created;
}

std::shared_ptr<Quantizer> Quantizer::make(
    std::string owner_class, std::string member_name, Site site) {
  auto created = std::make_shared<Quantizer>(
      std::move(owner_class), std::move(member_name), std::move(site));
  if (created->site().home == Home::kObject) {
    Collection::offer(created);
  }
  if (process_steward) {
    process_steward->adopt(created);
  }
  return created;
}

std::string Quantizer::source() const {
  const std::lock_guard lock(mutex_);
  return source_;
}

void Quantizer::set_source(Caller caller) {
  const std::lock_guard lock(mutex_);
  source_ = formatted("{}:{}", caller.file_name(), caller.line());
}

void Quantizer::set_care(Care care) {
  // A buffer goes through `packable` before its quantizer's first call.
  set_packs(
      site_.placement == Placement::kPacked &&
      (care == Care::kWaiting || storage_codec()));
  care_.store(care, std::memory_order_release);
}

std::shared_ptr<Quantizer> Quantizer::shared() {
  return std::static_pointer_cast<Quantizer>(shared_from_this());
}

TensorQuantizer Quantizer::handle() {
  return TensorQuantizer(shared());
}

at::Tensor Quantizer::forward(
    const at::Tensor& x, std::string_view layout, Caller caller) {
  prepare();
  if (C10_UNLIKELY(StrayWatch::any_active())) {
    return forward_watched(x, layout, caller);
  }
  if (state_.mode == Mode::kOff) {
    return x;
  }
  return process(x, layout);
}

C10_NOINLINE at::Tensor Quantizer::forward_watched(
    const at::Tensor& x, std::string_view letters, Caller caller) {
  note_if_stray(caller);
  at::Tensor y = is_off() ? x : process(x, letters);
  tell_probe(x, y, letters, caller);
  return y;
}

C10_NOINLINE at::Tensor Quantizer::process(
    const at::Tensor& x, std::string_view letters) {
  require_scope_calibrated();
  if (state_.feeds_keys) {
    show_to_keys(x, letters);
  }
  const bool is_active =
      state_.setting.enable || state_.scheme().leaves_rotated;
  if (!is_active || !x.defined() || x.numel() == 0) {
    return x;
  }
  try {
    if (!x.is_floating_point()) {
      fail("its input is {}, not a float", c10::toString(x.scalar_type()));
    }
    letters = site_.layout(letters, x.dim());
    const Layout layout(letters, x.sizes());
    require_traceable(layout);
    if (letters.empty()) {
      return process_canonical(x, layout.head_axes());
    }
    const at::Tensor canonical = layout.to_canonical(x);
    const at::Tensor y = process_canonical(canonical, layout.head_axes());
    return y.is_same(canonical) ? x : layout.to_caller(y);
  } catch (...) {
    // The steps see only a part of it, and in another layout.
    rethrow_at(
        state_.name,
        formatted(" (the input is [{}])", fmt::join(x.sizes(), ", ")));
  }
}

void Quantizer::require_traceable(const Layout& layout) const {
  if (!at::tracer::impl::is_dispatch_enabled()) {
    return;
  }
  // The tracer cannot follow a view of a float's bits, and records each size
  // that C++ has read as a constant.
  const Config& cfg = config();
  const bool is_dynamic = cfg.dynamic || (cfg.bias && cfg.bias->dynamic);
  if (state_.mode != Mode::kFrozen || cfg.format != Format::kInteger ||
      is_dynamic || cfg.blocks || cfg.rotate || state_.scheme().keeps_tokens) {
    fail(
        "torch::jit can trace only a static, frozen integer format without "
        "blocks, rotation or exact tokens. Trace the model with its quantizers "
        "off");
  }
  if (layout.merges_axes()) {
    fail(
        "torch::jit cannot trace a layout that has several token or channel "
        "axes");
  }
}

at::Tensor Quantizer::process_canonical(
    const at::Tensor& x, int64_t head_axes) {
  const Config& cfg = state_.setting.cfg;
  watch_overflow(x, head_axes, nullptr);
  if (observes()) {
    observe_input(x, head_axes);
  }
  const bool needs_mask = (cfg.keep_first > 0 || cfg.keep_last > 0) && rounds();
  return apply(
      x,
      head_axes,
      needs_mask
          ? real_tokens(state_.name, x, mask_use_at(site_, MaskUse::kWarn))
          : at::Tensor());
}

at::Tensor Quantizer::apply(
    const at::Tensor& x, int64_t head_axes, const at::Tensor& is_real) const {
  if (!rounds()) {
    return unrounded(x, state_.setting.cfg);
  }
  if (derives_scale()) {
    fail("an int32 bias is rounded through its LayerQuantizers");
  }
  return fake_quantize(
      x,
      head_axes,
      state_.mode == Mode::kFrozen ? *state_.codec : *current_codec(),
      is_real);
}

bool Quantizer::rounds() const {
  return state_.setting.enable && state_.mode != Mode::kCalibrating;
}

const std::shared_ptr<const Codec>& Quantizer::storage_codec() const {
  static const std::shared_ptr<const Codec> none;
  return state_.mode == Mode::kFrozen ? state_.codec : none;
}

bool Quantizer::is_identity() const {
  return !rounds() && !state_.scheme().leaves_rotated;
}

std::shared_ptr<const Codec> Quantizer::current_codec() const {
  const std::lock_guard lock(mutex_);
  return state_.codec;
}

bool Quantizer::derives_scale() const {
  prepare();
  return state_.mode == Mode::kFrozen && state_.codec &&
         state_.codec->scheme().has_derived_scale;
}

at::Tensor Quantizer::step(const at::Tensor& x, c10::Device device) const {
  const std::shared_ptr<const Codec> codec = current_codec();
  at::Tensor from_grid = codec->on(device).scales().from_grid;
  if (!from_grid.defined()) {
    if (!x.defined()) {
      fail(
          "in a functional call an int32 bias needs static scales, but {} is "
          "dynamic. Disable the bias quantizer, or call a torch::nn layer",
          path());
    }
    const Layout layout(site_.layout({}, x.dim()), x.sizes());
    from_grid =
        codec->prepare(layout.to_canonical(x.detach()), 0).scales.from_grid;
  }
  return codec->cfg().qscheme ? from_grid : from_grid.reciprocal();
}

const Codec& Quantizer::frozen_codec() const {
  prepare();
  if (state_.mode == Mode::kCalibrating || state_.mode == Mode::kTraining) {
    fail("it has no codes while it observes; finish calibration or freeze it");
  }
  require_scope_calibrated();
  if (at::tracer::impl::is_dispatch_enabled()) {
    fail("torch::jit cannot trace the making or reading of codes");
  }
  if (!state_.codec) {
    fail("it is off, so it has no codes; call quantize or load_state first");
  }
  return *state_.codec;
}

State Quantizer::state() const {
  prepare();
  const std::lock_guard lock(mutex_);
  return state_;
}

void Quantizer::set_state(State state) {
  const std::lock_guard lock(mutex_);
  state_ = std::move(state);
  state_.scope = scope_;
  ++generation_;
  coding_.reset();
  held_tokens_ = 0;
  set_packs(site_.placement == Placement::kPacked && storage_codec());
}

void Quantizer::set_packs(bool packs) {
  packing_quantizers += int{packs} - int{std::exchange(packs_, packs)};
}

bool Quantizer::any_packs() {
  return packing_quantizers.load(std::memory_order_relaxed) > 0;
}

std::shared_ptr<const packed::Coding> Quantizer::coding() const {
  const std::lock_guard lock(mutex_);
  return coding_;
}

void Quantizer::keep_coding(std::shared_ptr<const packed::Coding> coding) {
  const std::lock_guard lock(mutex_);
  coding_ = std::move(coding);
}

void Quantizer::to(torch::Device device, torch::Dtype, bool non_blocking) {
  to(device, non_blocking);
}

void Quantizer::to(torch::Dtype, bool) {}

void Quantizer::to(torch::Device device, bool) {
  const std::lock_guard lock(mutex_);
  device_ = device;
  if (state_.codec) {
    state_.codec = {state_.codec, &state_.codec->on(device)};
  }
  if (state_.mode == Mode::kTraining) {
    state_.observer = Observer(state_.statistics());
  }
}

std::shared_ptr<torch::nn::Module> Quantizer::clone(
    const std::optional<torch::Device>& device) const {
  auto copy = std::make_shared<Quantizer>(owner_class_, member_name_, site_);
  copy->copy_from(*this, device);
  return copy;
}

void Quantizer::clone_(
    Module& other, const std::optional<torch::Device>& device) {
  copy_from(dynamic_cast<const Quantizer&>(other), device);
}

void Quantizer::copy_from(
    const Quantizer& other, std::optional<c10::Device> device) {
  // To the steward, a copy is a new quantizer with a name of its own.
  if (care() == Care::kNone || other.care() == Care::kNone) {
    if (care() != Care::kNone) {
      set_care(Care::kNone);
      process_steward->release(state_);
    }
    // Nobody would finish the calibration of a copy.
    State state = other.state();
    const bool is_settled = state.mode != Mode::kCalibrating;
    state.is_clone = state.mode == Mode::kTraining;
    scoped_.clear();
    set_state({});
    for (const std::string& scope : other.scopes()) {
      in_scope(scope)->copy_from(*other.scoped_.at(scope), device);
    }
    set_state(is_settled ? std::move(state) : State());
  }
  source_ = other.source();
  train(other.is_training());
  device_ = other.device_;
  if (device) {
    to(*device, /*non_blocking=*/false);
  }
}

bool Quantizer::is_serializable() const {
  return false;
}

} // namespace attnquant::detail
