// What a quantizer tells its observer and its probe about a call.
#include "model/probe.h"
#include "model/quantizer.h"
#include "model/strays.h"
#include "model/token_mask.h"
#include "scheme/exact_tokens.h"
#include "scheme/layout.h"

namespace attnquant::detail {
namespace {

/// The real tokens of `x` that come after the first few. `is_real` may be
/// undefined.
at::Tensor past_first(at::Tensor is_real, const at::Tensor& x, int64_t first) {
  if (!is_real.defined()) {
    is_real = at::ones({x.size(kTokenAxis), 1}, x.options().dtype(at::kBool));
  }
  return is_real & (real_ordinals(is_real) > first);
}

} // namespace

bool Quantizer::listens() const {
  return StrayWatch::any_active() || state_.mode == Mode::kTraining ||
         state_.mode == Mode::kCalibrating;
}

bool Quantizer::observes() const {
  return state_.mode != Mode::kFrozen && state_.calibrates();
}

void Quantizer::note_if_stray(Caller caller) const {
  if (!probe_ && state_.mode != Mode::kCalibrating) {
    StrayWatch::note(*this, caller);
  }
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
    if (site_.placement != Placement::kProduct && input.dim() >= 2) {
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
    counts = past_first(counts, x, first);
  }
  return {counts, held_tokens_};
}

void Quantizer::note_cached(
    const at::Tensor& x, const CachedTokens& cached, Caller caller) {
  note_if_stray(caller);
  watch_overflow(x, 1, &cached);
  if (observes()) {
    observe(x, 1, cached.counts, /*is_cached=*/true);
  }
  if (probe_) {
    // The latest tokens will be rounded too, in a later step.
    const at::Tensor y = storage_codec() ? state_.codec->round(x, 1) : x;
    probe_->note({probe_index_, *this, x, y, 1, caller, {}, &cached});
  }
}

void Quantizer::show_to_keys(
    const at::Tensor& q, std::string_view letters) const {
  const std::shared_ptr<Quantizer> declared = state_.keys.lock();
  if (!declared || !q.defined() || q.numel() == 0 || !q.is_floating_point()) {
    return;
  }
  if (Quantizer& keys = declared->in_scope(); keys.awaits_queries()) {
    at_place(path(), [&] {
      const Layout layout(letters, q.sizes());
      const at::Tensor x = at::atleast_2d(layout.to_canonical(q));
      keys.note_queries(
          x,
          layout.head_axes(),
          real_tokens(state_.name, x, {MaskUse::kIgnore}));
    });
  }
}

void Quantizer::note_queries(
    const at::Tensor& q, int64_t head_axes, const at::Tensor& is_real) {
  const at::Tensor seen = q.detach();
  const std::lock_guard lock(mutex_);
  state_.observer.balance().add_queries({seen, head_axes, is_real});
  if (care() == Care::kKept) {
    process_steward->note_observed(state_);
  }
}

void Quantizer::watch_overflow(
    const at::Tensor& x, int64_t head_axes, const CachedTokens* cached) {
  const Config& cfg = config();
  if (state_.mode != Mode::kCalibrating || !state_.setting.enable ||
      !Overflow::can_happen(cfg)) {
    return;
  }
  at::Tensor counts = cached ? cached->counts : at::Tensor();
  if (!cached && site_.has_tokens() && x.dim() >= 2) {
    counts = real_tokens(state_.name, x, mask_use_at(site_, MaskUse::kIgnore));
    // At a cache, a single token is a new one, and not the first.
    if (const int64_t tokens = x.size(kTokenAxis);
        cfg.keep_first > 0 &&
        (tokens > 1 || site_.placement == Placement::kProduct)) {
      counts = past_first(counts, x, cfg.keep_first);
    }
  }
  const std::lock_guard lock(mutex_);
  state_.overflow.add(cfg, {x, head_axes, counts});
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
  } else {
    const std::lock_guard lock(mutex_);
    state_.was_offered_data = true;
  }
}

void Quantizer::observe(
    const at::Tensor& x,
    int64_t head_axes,
    const at::Tensor& counts,
    bool is_cached) {
  const Config& cfg = state_.setting.cfg;
  at::Tensor seen = x.requires_grad() ? x.detach() : x;
  seen = seen.to(Codec::working_type(cfg, x.scalar_type()));
  if (cfg.rotate && !cfg.balance) {
    seen = hadamard(seen, *cfg.rotate);
  }
  if (state_.is_clone && !state_.has_warned_of_clones->exchange(true)) {
    warn(
        state_.name +
        ": a clone, such as a replica of data_parallel, updates ranges of its "
        "own, and they never reach the original model. Let the original see "
        "the data, or save and merge the clones' states");
  }
  const std::lock_guard lock(mutex_);
  state_.was_offered_data = true;
  try {
    state_.observer.observe(cfg, {seen, head_axes, counts, is_cached});
  } catch (const c10::Error& error) {
    if (error.msg() == kNotFinite && x.isfinite().all().item<bool>()) {
      fail(
          "its input reaches {:.3g}, and calibration's sums of such values "
          "overflow float32",
          x.abs().max().item<double>());
    }
    throw;
  }
  state_.spread.add(seen, counts);
  if (state_.mode == Mode::kTraining) {
    state_.codec = std::make_shared<Codec>(cfg, state_.observer.result(cfg));
  } else if (care() == Care::kKept) {
    process_steward->note_observed(state_);
  }
}

} // namespace attnquant::detail
