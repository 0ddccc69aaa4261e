#include "quantizer.h"

#include "collection.h"
#include "error.h"
#include "quant/fake_quant.h"
#include "quant/layout.h"
#include "recipe/config_traits.h"
#include "strays.h"
#include "token_mask.h"

#include <c10/util/Type.h>

namespace attnquant {
namespace detail {
namespace {

/// Whether a quantizer that rounds nothing still changes its input.
bool leaves_rotated(const Config& cfg) {
  return cfg.rotate && !cfg.rotate->rotate_back;
}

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

State::State(std::string name, Setting chosen, Statistics statistics)
    : name(std::move(name)), setting(std::move(chosen)) {
  if (setting.enable) {
    parameters = Parameters(setting.cfg, std::move(statistics));
  }
  if (setting.enable || leaves_rotated(setting.cfg)) {
    mode = Mode::kFrozen;
  }
}

bool State::calibrates() const {
  return setting.enable &&
         (calibrates_range(setting.cfg) || calibrates_bias(setting.cfg));
}

Quantizer::Quantizer(std::string owner_class, std::string member_name)
    : Module("attnquant::TensorQuantizer"),
      owner_class_(std::move(owner_class)),
      member_name_(std::move(member_name)) {}

TensorQuantizer Quantizer::handle() {
  return TensorQuantizer(
      std::static_pointer_cast<Quantizer>(shared_from_this()));
}

at::Tensor Quantizer::forward(
    const at::Tensor& x,
    std::string_view layout,
    const std::source_location& caller) {
  if (C10_UNLIKELY(StrayWatch::any_active()) &&
      state_.mode != Mode::kCalibrating) {
    StrayWatch::note(*this, caller);
  }
  if (state_.mode == Mode::kOff) {
    return x;
  }
  return process(x, layout);
}

C10_NOINLINE at::Tensor Quantizer::process(
    const at::Tensor& x, std::string_view letters) {
  const bool is_active =
      state_.setting.enable || leaves_rotated(state_.setting.cfg);
  if (!is_active || !x.defined() || x.numel() == 0) {
    return x;
  }
  return at_place(state_.name, [&] {
    if (!x.is_floating_point()) {
      fail("its input is {}, not a float", c10::toString(x.scalar_type()));
    }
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
  if (!state_.setting.enable) {
    return rotate(x, *cfg.rotate);
  }
  if (state_.mode == Mode::kFrozen) {
    return fake_quantize(x, head_axes, cfg, state_.parameters);
  }

  const at::Tensor rotated = cfg.rotate ? rotate(x, *cfg.rotate) : at::Tensor();
  std::unique_lock lock(mutex_);
  if (state_.calibrates()) {
    observe(cfg.rotate ? rotated : x, head_axes);
  }
  if (state_.mode == Mode::kCalibrating) {
    return leaves_rotated(cfg) ? rotated : x;
  }
  state_.parameters = Parameters(cfg, state_.observer.result(cfg));
  const Parameters parameters = state_.parameters;
  lock.unlock();
  return fake_quantize(x, head_axes, cfg, parameters);
}

void Quantizer::observe(const at::Tensor& rotated, int64_t head_axes) {
  const RealTokens real = real_tokens(state_.name, rotated);
  if (real.none) {
    return;
  }
  const at::Tensor detached =
      rotated.requires_grad() ? rotated.detach() : at::Tensor();
  state_.observer.observe(
      state_.setting.cfg,
      {detached.defined() ? detached : rotated, head_axes, real.mask});
}

State Quantizer::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void Quantizer::set_state(State state) {
  const std::lock_guard lock(mutex_);
  state_ = std::move(state);
}

void Quantizer::to(torch::Device device, torch::Dtype, bool non_blocking) {
  to(device, non_blocking);
}

void Quantizer::to(torch::Dtype, bool) {}

void Quantizer::to(torch::Device device, bool) {
  const std::lock_guard lock(mutex_);
  device_ = device;
  state_.parameters = move_to(state_.parameters, device);
  if (state_.mode == Mode::kTraining) {
    state_.observer = Observer(state_.parameters.statistics);
  }
}

std::shared_ptr<torch::nn::Module> Quantizer::clone(
    const std::optional<torch::Device>& device) const {
  auto copy = std::make_shared<Quantizer>(owner_class_, member_name_);
  copy->copy_from(*this, device);
  return copy;
}

void Quantizer::clone_(
    Module& other, const std::optional<torch::Device>& device) {
  copy_from(dynamic_cast<const Quantizer&>(other), device);
}

void Quantizer::copy_from(
    const Quantizer& other, std::optional<c10::Device> device) {
  // Nobody would finish the calibration of a copy.
  State state = other.state();
  set_state(state.mode == Mode::kCalibrating ? State() : std::move(state));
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
    Placement) {
  const std::string key(name);
  if (parent) {
    const auto children = parent->named_children();
    if (const auto* child = children.find(key)) {
      auto existing = std::dynamic_pointer_cast<detail::Quantizer>(*child);
      if (!existing) {
        detail::fail(
            "{} already has a submodule '{}' that is no quantizer",
            detail::class_name(owner),
            key);
      }
      impl_ = std::move(existing);
      return;
    }
  }
  auto created =
      std::make_shared<detail::Quantizer>(detail::class_name(owner), key);
  if (parent) {
    parent->register_module(key, created);
  }
  detail::Collection::offer(created);
  impl_ = std::move(created);
}

at::Tensor TensorQuantizer::operator()(
    const at::Tensor& x,
    std::string_view layout,
    std::source_location caller) const {
  return impl_->forward(x, layout, caller);
}

bool TensorQuantizer::is_enabled() const {
  return impl_->state().setting.enable;
}

at::Tensor TensorQuantizer::amax() const {
  return detail::copy_for_caller(impl_->state().parameters.statistics.amax);
}

at::Tensor TensorQuantizer::bias() const {
  return detail::copy_for_caller(impl_->state().parameters.statistics.bias);
}

} // namespace attnquant
