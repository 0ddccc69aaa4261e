#include "measure/recorder.h"

#include "model/token_mask.h"

namespace attnquant::detail {
namespace {

at::Tensor sample_of(const at::Tensor& x) {
  constexpr int64_t kSampleSize = 1024;
  // An odd step does not keep to one channel.
  const int64_t step = (x.numel() / kSampleSize) | 1;
  return x.detach()
      .flatten()
      .slice(0, 0, x.numel(), step)
      .to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

} // namespace

bool RunTrace::started_unlike(const RunTrace& other) const {
  if (used_threads || other.used_threads || !first_input.defined() ||
      !other.first_input.defined()) {
    return false;
  }
  // A GPU may sum in another order each time.
  constexpr double kTolerance = 1e-2;
  return first_input.sizes() != other.first_input.sizes() ||
         (first_input - other.first_input).norm().item<double>() >
             kTolerance * first_input.norm().item<double>();
}

at::Tensor RunTrace::real_rows(const at::Tensor& output) const {
  if (!mask.defined() || changed_masks || !mask_fits(mask, output)) {
    return {};
  }
  return spread_mask(mask, output).expand_as(output).select(-1, 0);
}

Recorder::Recorder(const std::vector<State>& states)
    : states_(states), tallies_(states.size()), caches_(states.size()) {}

void Recorder::start_run(bool is_tallied) {
  is_tallied_ = is_tallied;
  trace_ = {};
  caches_.start_run();
  for (Tally& tally : tallies_) {
    tally.lengths.end_run();
  }
}

void Recorder::note(const ProbedCall& call) {
  extend_trace(call);
  caches_.note(call);
  const State& state = states_[call.member];
  if (is_tallied_ &&
      (state.setting.enable || call.quantizer.site().is_key_or_value())) {
    Tally tally(call, state);
    const double padding = tally.padding;
    const bool grows = caches_.grows(call.member);
    const std::lock_guard lock(mutex_);
    tallies_[call.member].merge(std::move(tally));
    tallies_[call.member].lengths.add(call, padding, grows);
  }
}

void Recorder::extend_trace(const ProbedCall& call) {
  const at::Tensor mask = model_wide_mask();
  const std::lock_guard lock(mutex_);
  trace_.used_threads |= std::this_thread::get_id() != thread_;
  if (call.cached) {
    trace_.cached_tokens = std::max(trace_.cached_tokens, call.cached->held);
  }
  if (!trace_.first_input.defined() &&
      states_[call.member].mode != Mode::kOff) {
    trace_.first_input = sample_of(call.input);
  }
  if (!trace_.mask.defined()) {
    trace_.mask = mask;
  } else if (mask.defined() && !mask.is_same(trace_.mask)) {
    trace_.changed_masks |= !mask.equal(trace_.mask);
  }
}

} // namespace attnquant::detail
