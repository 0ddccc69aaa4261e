#include <attnquant/compare.h>

#include "base/error.h"
#include "compare/advice.h"
#include "compare/diagnosis.h"
#include "compare/findings.h"
#include "compare/wording.h"
#include "measure/output_error.h"
#include "measure/recorder.h"
#include "measure/sequences.h"
#include "measure/snapshot.h"
#include "recipe/writer.h"

#include <algorithm>
#include <cmath>

namespace attnquant {
namespace detail {
namespace {

/// Unfrozen observers stand still, so that every batch meets the same model.
std::vector<State> frozen_states(const std::vector<Member>& members) {
  std::vector<State> states;
  for (const Member& member : members) {
    State state = member.quantizer->state();
    state.name = member.target.name;
    if (state.mode == Mode::kTraining) {
      state.mode = Mode::kFrozen;
    }
    states.push_back(std::move(state));
  }
  // A recipe may enable only scopes that the first run will open.
  if (std::ranges::none_of(states, [](const State& state) {
        return state.setting.enable || (program_has_scopes && state.plan);
      })) {
    fail(
        "no quantizer is enabled, so there is nothing to compare; call "
        "quantize or load_state first");
  }
  return states;
}

/// Runs the model in pairs, with the quantizers off and then on.
class PairedRuns {
 public:
  PairedRuns(
      ModelRef model,
      const std::vector<Member>& members,
      const CompareOptions& options)
      : members_(members),
        options_(options),
        sum_(options.logits),
        snapshot_(model, members),
        states_(frozen_states(members)),
        recorder_(states_),
        attached_(members, recorder_) {}

  void add(const std::function<at::Tensor()>& run) {
    at::Tensor reference = call(run, false);
    if (count_ == 0 && holds_tokens(reference)) {
      sequences_ = {.sqnr_db = NAN, .max_error = NAN};
    }
    reference = sequences_ ? keep_tokens(reference) : keep_reference(reference);
    const RunTrace float_trace = recorder_.trace();
    const at::Tensor output = call(run, true);
    if (sequences_) {
      add_sequences(
          reference, keep_tokens(output), options_.padding, *sequences_);
    } else {
      sum_.add(reference, output, recorder_.trace().real_rows(reference));
      runs_differed_ |= recorder_.trace().went_on_from(float_trace);
    }
    runs_differed_ |= float_trace.started_unlike(recorder_.trace());
    // New tokens look the same after a stale cache, but the output does not.
    if (count_ == 0 && sequences_) {
      runs_differed_ |= !reference.equal(keep_tokens(call(run, false))) ||
                        recorder_.trace().went_on_from(float_trace);
    } else if (count_ == 0 && stands_at_cache()) {
      runs_differed_ |= !repeats(reference, call(run, false));
    }
    snapshot_.mark_random_stream();
    ++count_;
  }

  OutputError output_error() const {
    return sequences_ ? *sequences_ : sum_.result();
  }

  void warn_of_unfair_runs() const {
    attached_.warn_of_strays();
    if (runs_differed_) {
      warn(formatted(
          "`run` gave the model other data the second time, so the output's "
          "error is not that of quantization. {}",
          kRunMustRepeat));
    }
  }

  int64_t count() const {
    return count_;
  }
  const std::vector<State>& states() const {
    return states_;
  }
  const std::vector<Tally>& tallies() const {
    return recorder_.tallies();
  }
  const CacheWatch& caches() const {
    return recorder_.caches();
  }

 private:
  bool stands_at_cache() const {
    return std::ranges::any_of(members_, &Member::is_at_cache);
  }

  at::Tensor call(const std::function<at::Tensor()>& run, bool is_quantized) {
    snapshot_.rewind();
    for (size_t i = 0; i < members_.size(); ++i) {
      members_[i].quantizer->set_state(
          is_quantized ? states_[i] : State(states_[i].name, {}, {}));
    }
    recorder_.start_run(is_quantized);
    at::Tensor output = run();
    for (const Member& member : members_) {
      if (!is_quantized && !member.quantizer->is_off()) {
        fail("`run` turned quantizers on; call quantize before compare");
      }
    }
    return output;
  }

  const std::vector<Member>& members_;
  const CompareOptions& options_;
  OutputErrorSum sum_;
  /// In place of the sum, if the first run gave tokens.
  std::optional<OutputError> sequences_;
  Snapshot snapshot_;
  const std::vector<State> states_;
  Recorder recorder_;
  const AttachedProbe attached_;
  int64_t count_ = 0;
  bool runs_differed_ = false;
};

/// A rule for whole layers also reaches those that have no bias.
bool is_reported(const Member& member, const State& state, const Tally& tally) {
  return state.setting.enable &&
         (tally.was_called() ||
          (member.site().role != Role::kBias && !member.has_scopes));
}

void warn_of_gaps(const std::vector<Member>& members, const PairedRuns& runs) {
  std::vector<std::string> unreached;
  std::vector<std::string> idle;
  std::vector<std::string> not_finite;
  bool reached_any = false;
  for (size_t i = 0; i < members.size(); ++i) {
    const State& state = runs.states()[i];
    const Tally& tally = runs.tallies()[i];
    if (!is_reported(members[i], state, tally)) {
      continue;
    }
    reached_any |= tally.was_called();
    if (!tally.was_called()) {
      unreached.push_back(state.name);
    } else if (tally.rounded == 0) {
      idle.push_back(state.name);
    } else if (tally.table.skipped_values()) {
      not_finite.push_back(state.name);
    }
  }
  if (!reached_any) {
    fail(
        "`run` reached no enabled quantizer; it must call the model passed to "
        "compare");
  }
  const auto warn_of = [](const auto& names, std::string_view message) {
    if (!names.empty()) {
      warn(formatted("{}: {}", message, first_few(names)));
    }
  };
  warn_of(unreached, "`run` never reached these enabled quantizers");
  warn_of(
      idle,
      "these quantizers rounded nothing, since every token was kept exact or "
      "masked; compare on longer inputs");
  warn_of(
      not_finite,
      "these quantizers got NaN or inf, which their figures leave out");
}

void add_ranges(const Member& member, const Tally& tally, Findings& findings) {
  if (!tally.table.width()) {
    return;
  }
  ChannelRanges ranges{member.target.name, tally.table.heads().value_or(1), {}};
  for (const Channel& channel : tally.table.channels()) {
    ranges.amax.push_back(channel.amax());
  }
  (member.site().role == Role::kKey ? findings.keys : findings.values)
      .push_back(std::move(ranges));
}

void count_bits(
    const std::vector<Member>& members,
    const PairedRuns& runs,
    std::optional<int64_t> context,
    Comparison& comparison,
    Findings& findings) {
  std::vector<size_t> reached;
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].site().is_key_or_value() && runs.tallies()[i].was_called()) {
      reached.push_back(i);
    }
  }
  const std::vector<size_t> counted =
      cache_members(runs.caches().mark(members), reached);
  Footprint measured;
  Footprint projected;
  for (const size_t i : counted) {
    const Tally& tally = runs.tallies()[i];
    measured += tally.lengths.footprint(runs.states()[i].setting);
    projected += tally.footprint(runs.states()[i].setting, context);
    comparison.measured_context =
        std::max(comparison.measured_context, tally.lengths.longest());
    comparison.context =
        std::max(comparison.context, context.value_or(tally.most_tokens()));
  }
  comparison.measured_bits_per_value = measured.bits / measured.values;
  comparison.bits_per_value = projected.bits / projected.values;
  // Padding and shorter sequences set the run apart from its largest input.
  constexpr double kShownBits = 0.005;
  findings.has_projection =
      context ||
      std::abs(comparison.bits_per_value - comparison.measured_bits_per_value) >
          kShownBits;

  if (const size_t uncached = reached.size() - counted.size()) {
    findings.caveats.push_back(formatted(
        "The bits leave out {} k and v quantizers whose tensors were not seen "
        "to be cached.",
        uncached));
  }
}

/// Whether exact latest tokens would help a decoder more than they did here.
bool hides_a_window(const PairedRuns& runs) {
  for (size_t i = 0; i < runs.states().size(); ++i) {
    const Setting& setting = runs.states()[i].setting;
    const Tally& tally = runs.tallies()[i];
    if (setting.enable && setting.cfg.keep_last > 0 && tally.was_called() &&
        tally.calls <= runs.count()) {
      return !runs.caches().saw_decoding();
    }
  }
  return false;
}

Comparison gather_comparison(
    const std::vector<Member>& members,
    const PairedRuns& runs,
    std::optional<int64_t> context) {
  Comparison comparison;
  Findings findings;
  std::vector<std::pair<std::string, Setting>> settings;
  for (size_t i = 0; i < members.size(); ++i) {
    const State& state = runs.states()[i];
    const Tally& tally = runs.tallies()[i];
    const Site& site = members[i].site();
    settings.emplace_back(state.name, state.setting);
    if (is_reported(members[i], state, tally)) {
      QuantizerError& error =
          comparison.quantizers.emplace_back(diagnose(state, tally));
      const Advice advice = advise(state, site, tally, error);
      error.advice = advice.text();
      findings.advice[error.advice] = advice;
      findings.median_sqnrs.emplace_back(error.name, error.median_sqnr_db);
    }
    if (site.is_key_or_value()) {
      add_ranges(members[i], tally, findings);
    }
  }
  std::ranges::stable_sort(
      comparison.quantizers, {}, [](const QuantizerError& error) {
        const bool is_missing = std::isnan(error.median_sqnr_db);
        return std::pair(is_missing, is_missing ? 0 : error.median_sqnr_db);
      });
  count_bits(members, runs, context, comparison, findings);
  if (hides_a_window(runs)) {
    findings.caveats.emplace_back(
        "In one pass, keep_last helps only the last positions. A decoder "
        "would see less error.");
  }
  findings.recipe = recipe_of(settings).to_yaml();
  std::move(findings).attach_to(comparison);
  return comparison;
}

/// None if `run` opens a new scope, whose quantizers were not listened to.
std::optional<Comparison> compare_members(
    ModelRef model,
    const std::vector<Member>& members,
    int64_t batches,
    const std::function<at::Tensor(int64_t)>& run,
    const CompareOptions& options) {
  PairedRuns runs(model, members, options);
  for (int64_t batch = 0; batch < batches; ++batch) {
    runs.add([&] { return run(batch); });
    if (has_new_scopes(members)) {
      return std::nullopt;
    }
  }
  runs.warn_of_unfair_runs();
  warn_of_gaps(members, runs);
  Comparison comparison = gather_comparison(members, runs, options.context);
  comparison.output = runs.output_error();
  if (std::isinf(comparison.output.max_error)) {
    warn("with the quantizers on, the output holds NaN or inf");
  }
  return comparison;
}

} // namespace
} // namespace detail

Comparison compare(
    ModelRef model,
    const std::function<at::Tensor()>& run,
    const CompareOptions& options) {
  if (!run) {
    detail::fail("compare needs a function that runs the model");
  }
  return compare(model, 1, [&](int64_t) { return run(); }, options);
}

Comparison compare(
    ModelRef model,
    int64_t batches,
    const std::function<at::Tensor(int64_t)>& run,
    const CompareOptions& options) {
  using namespace detail;
  if (!run || batches < 1) {
    fail("compare needs a function that runs the model, and one batch or more");
  }
  check_context(options.context);
  const at::NoGradGuard no_gradient;
  for (;;) {
    if (auto comparison = compare_members(
            model, require_members(model), batches, run, options)) {
      return *std::move(comparison);
    }
  }
}

} // namespace attnquant
