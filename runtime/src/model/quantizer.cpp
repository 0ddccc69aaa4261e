#include "model/quantizer.h"

#include "base/error.h"
#include "model/collection.h"
#include "model/probe.h"
#include "model/strays.h"
#include "model/token_mask.h"
#include "quant/fake_quant.h"
#include "scheme/exact_tokens.h"
#include "scheme/layout.h"

#include <c10/util/Type.h>

#include <algorithm>

namespace attnquant {
namespace detail {
namespace {

std::atomic<int64_t> packing_quantizers = 0;

at::Tensor copy_for_caller(const at::Tensor& table) {
  if (!table.defined()) {
    return table;
  }
  return (table.numel() == 1 ? table.reshape({}) : table)
      .clone(at::MemoryFormat::Contiguous);
}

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
  if (is_enabled || scheme().leaves_rotated) {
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
    torch::nn::Module* parent,
    const std::type_info& owner,
    const std::string& name,
    const Site& site) {
  std::string key = name;
  if (site.is_of_layer()) {
    // LibTorch refuses a dot in the name of a child.
    std::ranges::replace(key, '.', '/');
  }
  if (parent) {
    const auto children = parent->named_children();
    if (const auto* child = children.find(key)) {
      auto existing = std::dynamic_pointer_cast<Quantizer>(*child);
      if (!existing) {
        fail(
            "{} already has a submodule '{}' that is no quantizer",
            class_name(owner),
            key);
      }
      return existing;
    }
  }
  auto created = std::make_shared<Quantizer>(class_name(owner), name, site);
  if (parent) {
    parent->register_module(key, created);
  }
  Collection::offer(created);
  if (process_steward) {
    process_steward->adopt(created);
  }
  return created;
}

void Quantizer::set_care(Care care) {
  // A buffer goes through `packable` before its quantizer's first call.
  set_packs(
      site_.placement == Placement::kPacked &&
      (care == Care::kWaiting || storage_codec()));
  care_.store(care, std::memory_order_release);
}

TensorQuantizer Quantizer::handle() {
  return TensorQuantizer(
      std::static_pointer_cast<Quantizer>(shared_from_this()));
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

void Quantizer::tell_probe(
    const at::Tensor& x,
    const at::Tensor& y,
    std::string_view letters,
    Caller caller,
    const at::Tensor& clipped) const {
  if (!probe_ || !x.defined() || x.numel() == 0 || !x.is_floating_point()) {
    return;
  }
  at_place(path(), [&] {
    const Layout layout(site_.layout(letters, x.dim()), x.sizes());
    const at::Tensor input = layout.to_canonical(x);
    at::Tensor output = y.is_same(x) ? input : layout.to_canonical(y);
    std::optional<CachedTokens> cached;
    if (site_.placement == Placement::kPacked && input.dim() >= 2) {
      cached = guess_cached(input);
      if (storage_codec() && state_.codec->scheme().keeps_tokens) {
        // The latest tokens will be rounded too, in a later step.
        output = state_.codec->round(input.detach(), layout.head_axes());
      }
    }
    probe_->note(
        {probe_index_,
         *this,
         input,
         output,
         layout.head_axes(),
         caller,
         clipped,
         cached ? &*cached : nullptr});
  });
}

CachedTokens Quantizer::guess_cached(const at::Tensor& x) const {
  // Several tokens are a prompt, and a single one goes on from the last call.
  const int64_t tokens = x.size(kTokenAxis);
  const std::lock_guard lock(mutex_);
  const int64_t earlier = tokens > 1 ? 0 : held_tokens_;
  held_tokens_ = earlier + tokens;
  at::Tensor counts =
      real_tokens(state_.name, x, mask_use_at(site_, MaskUse::kFail));
  if (const int64_t first = config().keep_first - earlier; first > 0) {
    if (!counts.defined()) {
      counts = at::ones({tokens, 1}, x.options().dtype(at::kBool));
    }
    counts = counts & (real_ordinals(counts) > first);
  }
  return {counts, held_tokens_};
}

C10_NOINLINE at::Tensor Quantizer::process(
    const at::Tensor& x, std::string_view letters) {
  const bool is_active =
      state_.setting.enable || state_.scheme().leaves_rotated;
  if (!is_active || !x.defined() || x.numel() == 0) {
    return x;
  }
  return at_place(state_.name, [&] {
    if (!x.is_floating_point()) {
      fail("its input is {}, not a float", c10::toString(x.scalar_type()));
    }
    letters = site_.layout(letters, x.dim());
    const Layout layout(letters, x.sizes());
    if (letters.empty()) {
      return process_canonical(x, layout.head_axes());
    }
    const at::Tensor canonical = layout.to_canonical(x);
    const at::Tensor y = process_canonical(canonical, layout.head_axes());
    return y.is_same(canonical) ? x : layout.to_caller(y);
  });
}

at::Tensor Quantizer::process_canonical(
    const at::Tensor& x, int64_t head_axes) {
  const Config& cfg = state_.setting.cfg;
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

bool Quantizer::observes() const {
  return state_.mode != Mode::kFrozen && state_.calibrates();
}

bool Quantizer::rounds() const {
  return state_.setting.enable && state_.mode != Mode::kCalibrating;
}

void Quantizer::note_if_stray(Caller caller) const {
  if (!probe_ && state_.mode != Mode::kCalibrating) {
    StrayWatch::note(*this, caller);
  }
}

const std::shared_ptr<const Codec>& Quantizer::storage_codec() const {
  static const std::shared_ptr<const Codec> none;
  return state_.mode == Mode::kFrozen ? state_.codec : none;
}

bool Quantizer::is_identity() const {
  return !rounds() && !state_.scheme().leaves_rotated;
}

bool Quantizer::listens() const {
  return StrayWatch::any_active() || state_.mode == Mode::kTraining ||
         state_.mode == Mode::kCalibrating;
}

void Quantizer::note_cached(
    const at::Tensor& x, const CachedTokens& cached, Caller caller) {
  note_if_stray(caller);
  if (observes()) {
    observe(x, 1, cached.counts, /*is_cached=*/true);
  }
  if (probe_) {
    // The latest tokens will be rounded too, in a later step.
    const at::Tensor y = storage_codec() ? state_.codec->round(x, 1) : x;
    probe_->note({probe_index_, *this, x, y, 1, caller, {}, &cached});
  }
}

void Quantizer::observe_input(const at::Tensor& x, int64_t head_axes) {
  if (site_.placement == Placement::kPacked && state_.scheme().keeps_tokens &&
      x.dim() >= 2) {
    observe(x, head_axes, guess_cached(x).counts, /*is_cached=*/true);
    return;
  }
  // The first tokens are never rounded. The latest will be, in a later step.
  const int64_t first = state_.setting.cfg.keep_first;
  const at::Tensor is_real =
      site_.has_tokens()
          ? real_tokens(state_.name, x, mask_use_at(site_, MaskUse::kFail))
          : at::Tensor();
  if (is_real.defined()) {
    observe(
        x,
        head_axes,
        real_values(site_, x, is_real) & (real_ordinals(is_real) > first));
  } else if (first == 0) {
    observe(x, head_axes, {});
  } else if (token_count(x.sizes()) > first) {
    observe(x.slice(kTokenAxis, first), head_axes, {});
  }
}

void Quantizer::observe(
    const at::Tensor& x,
    int64_t head_axes,
    const at::Tensor& counts,
    bool is_cached) {
  const Config& cfg = state_.setting.cfg;
  at::Tensor seen = x.requires_grad() ? x.detach() : x;
  if (cfg.rotate) {
    seen = hadamard(
        seen.to(Codec::working_type(cfg, x.scalar_type())), *cfg.rotate);
  }
  const std::lock_guard lock(mutex_);
  state_.observer.observe(cfg, {seen, head_axes, counts, is_cached});
  if (state_.mode == Mode::kTraining) {
    state_.codec = std::make_shared<Codec>(cfg, state_.observer.result(cfg));
  } else if (care() == Care::kKept) {
    process_steward->note_observed(state_);
  }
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
    set_state(state.mode == Mode::kCalibrating ? State() : std::move(state));
  }
  train(other.is_training());
  device_ = other.device_;
  if (device) {
    to(*device, /*non_blocking=*/false);
  }
}

bool Quantizer::is_serializable() const {
  return false;
}

} // namespace detail

TensorQuantizer::TensorQuantizer(std::shared_ptr<detail::Quantizer> impl)
    : impl_(std::move(impl)) {}

void TensorQuantizer::bind(
    torch::nn::Module* parent,
    const std::type_info& owner,
    std::string_view name,
    Placement placement) {
  impl_ = detail::Quantizer::bind(
      parent,
      owner,
      std::string(name),
      detail::Site::of_member(name, placement));
}

Placement TensorQuantizer::placement() const {
  return impl_->site().placement;
}

bool TensorQuantizer::is_enabled() const {
  return impl_->state().setting.enable;
}

at::Tensor TensorQuantizer::amax() const {
  const auto codec = impl_->state().codec;
  return codec ? detail::copy_for_caller(codec->amax()) : at::Tensor();
}

at::Tensor TensorQuantizer::bias() const {
  return detail::copy_for_caller(impl_->state().statistics().bias);
}

} // namespace attnquant
