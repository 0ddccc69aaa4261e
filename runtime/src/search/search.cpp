#include <attnquant/search.h>

#include <attnquant/calibrate.h>

#include "base/error.h"
#include "measure/output_error.h"
#include "measure/recorder.h"
#include "measure/snapshot.h"
#include "packed/dispatch.h"
#include "recipe/writer.h"
#include "search/knapsack.h"
#include "workflow/apply.h"

#include <chrono>
#include <cmath>
#include <iostream>
#include <set>

namespace attnquant {
namespace detail {
namespace {

std::vector<Recipe> default_candidates(const std::vector<Member>& members) {
  const bool lacks_positions =
      std::ranges::any_of(members, [](const Member& member) {
        return member.is_at_cache() &&
               !(member.is_packed() && packed::is_available());
      });
  const bool has_queries =
      std::ranges::any_of(members, [](const Member& member) {
        return member.site().role == Role::kQuery ||
               member.quantizer->has_kv_cache();
      });
  std::vector<Recipe> candidates;
  const auto add = [&](const char* preset, std::initializer_list<int> widths) {
    for (const int bits : widths) {
      candidates.push_back(
          Recipe::preset(preset).adjust([=](const std::string&, Setting& s) {
            s.cfg.num_bits = bits;
            s.cfg.balance &= has_queries;
            if (lacks_positions) {
              s.cfg.keep_first = s.cfg.keep_last = 0;
              s.cfg.keep_bits.reset();
            }
          }));
    }
  };
  add("int4_kv", {2, 3, 4, 8});
  add("int3_kv", {2, 3, 4});
  return candidates;
}

std::function<void(int64_t, int64_t)> progress_on_stderr() {
  using Clock = std::chrono::steady_clock;
  return [start = Clock::now(), last = Clock::time_point()](
             int64_t done, int64_t total) mutable {
    const Clock::time_point now = Clock::now();
    if (done == 1 || done == total || now - last > std::chrono::seconds(5)) {
      last = now;
      const std::chrono::duration<double> spent = now - start;
      std::cerr << formatted(
          "attnquant: search step {} of {}, after {:.0f} s\n",
          done,
          total,
          spent.count());
    }
  };
}

double harm_of(const OutputError& error) {
  return error.kl_divergence.value_or(std::pow(10, -error.sqnr_db / 10));
}

/// Up to this many runs, every choice of every unit is measured.
constexpr size_t kAffordableRuns = 100;
/// What one bit less does to the harm. Squared error alone would grow fourfold,
/// and the KL divergence of the example models grows by 4 to 6.
constexpr double kHarmPerBit = 4.5;

/// With dynamic scales nothing is clipped, so the harm follows the width.
bool differ_only_in_width(const Setting& a, const Setting& b) {
  Config widened = a.cfg;
  widened.num_bits = b.cfg.num_bits;
  return a.enable && b.enable && widened == b.cfg &&
         Scheme(b.cfg).has_dynamic_scales;
}

/// A k or v quantizer.
struct Unit {
  size_t member;
  /// Follows it, where it leaves its output rotated.
  std::optional<size_t> partner;
  /// One for each candidate.
  std::vector<Choice> choices = {};
  /// Likewise, for the sequences of `run` whatever the context.
  std::vector<Footprint> measured_sizes = {};
  /// Likewise, the candidate whose run tells its harm.
  std::vector<size_t> probes = {};
};

/// The candidate of each unit.
using Mix = std::vector<size_t>;

class Search {
 public:
  Search(
      ModelRef model,
      const std::function<at::Tensor()>& run,
      const SearchOptions& options)
      : model_(model),
        run_(run),
        options_(options),
        members_(require_members(model)),
        snapshot_(model, members_),
        progress_(options.progress ? options.progress : progress_on_stderr()),
        candidates_(
            options.candidates.empty() ? default_candidates(members_)
                                       : options.candidates) {}

  /// None if `run` opens a new scope, whose quantizers were not listened to.
  std::optional<SearchResult> find() {
    if (!survey()) {
      return std::nullopt;
    }
    // A mix is measured whole, since harms only roughly add up. So is each
    // candidate that fits, and the result is never worse than these.
    std::vector<Mix> finalists(1);
    for (size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      if (Mix uniform(units_.size(), candidate); bits_of(uniform) <= budget()) {
        finalists.push_back(std::move(uniform));
      }
    }
    total_steps_ = std::ssize(candidates_) + std::ssize(finalists);
    for (Unit& unit : units_) {
      choose_probes(unit);
      total_steps_ +=
          std::ssize(std::set(unit.probes.begin(), unit.probes.end()));
    }
    for (size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      calibrate(candidate);
    }
    std::vector<std::vector<Choice>> lists;
    for (Unit& unit : units_) {
      measure_choices(unit);
      lists.push_back(unit.choices);
    }
    finalists.front() = least_harm(lists, budget());

    SearchResult best;
    for (size_t i = 0; i < finalists.size(); ++i) {
      const Mix& mix = finalists[i];
      const OutputError error = measure(states_of(mix));
      if (i == 0 || harm_of(error) < harm_of(best.output)) {
        best = {
            recipe_for(mix),
            bits_of(mix) / values_,
            error,
            measured_bits_of(mix)};
      }
    }
    if (std::isinf(harm_of(best.output))) {
      fail("within the budget, the model's output holds NaN or inf");
    }
    if (best.recipe.rules().empty()) {
      fail("a budget of {} bits needs no quantization", options_.bits);
    }
    return best;
  }

 private:
  double budget() const {
    return options_.bits * values_;
  }

  double bits_of(const Mix& mix) const {
    double bits = 0;
    for (size_t i = 0; i < units_.size(); ++i) {
      bits += units_[i].choices[mix[i]].bits;
    }
    return bits;
  }

  double measured_bits_of(const Mix& mix) const {
    Footprint size;
    for (size_t i = 0; i < units_.size(); ++i) {
      size += units_[i].measured_sizes[mix[i]];
    }
    return size.bits / size.values;
  }

  void choose_units(
      const std::vector<Member>& marked, const Recorder& recorder) {
    const std::vector<Tally>& tallies = recorder.tallies();
    std::vector<size_t> wanted;
    for (size_t i = 0; i < marked.size(); ++i) {
      const Member& member = marked[i];
      if (!member.site().is_key_or_value() ||
          !matches_wildcard(options_.quantizer_name, member.target.name)) {
        continue;
      }
      if (tallies[i].was_called()) {
        wanted.push_back(i);
      } else if (!member.has_scopes) {
        warn("`run` never reaches " + member.target.name + ", so it stays off");
      }
    }
    for (const size_t i : cache_members(marked, wanted)) {
      units_.push_back(
          {i, marked[i].sibling(marked[i].site().rotation_partner())});
      values_ += tallies[i].footprint({}, options_.context).values;
    }
    if (units_.size() < wanted.size()) {
      warn(formatted(
          "{} of {} k and v quantizers were not seen to be cached, so they "
          "stay off and out of the budget. To choose others, set "
          "`quantizer_name`",
          wanted.size() - units_.size(),
          wanted.size()));
    }
    if (units_.empty()) {
      fail(
          "`run` reaches no k_bmm_quantizer or v_bmm_quantizer{}",
          options_.quantizer_name == "*"
              ? ""
              : " that matches " + options_.quantizer_name);
    }
  }

  /// Runs the float model twice. Finds the units, what their choices take, and
  /// the output's padding. False if it finds a new scope.
  bool survey() {
    const std::vector<State> off = states_off();
    Recorder recorder(off);
    {
      const AttachedProbe probe(members_, recorder);
      reference_ = keep_reference(run_with(off));
      if (has_new_scopes(members_)) {
        return false;
      }
      probe.warn_of_strays();
      recorder.start_run(/*is_tallied=*/true);
      if (!repeats(reference_, run_with(off))) {
        fail("`run` gave two different outputs in float. {}", kRunMustRepeat);
      }
    }
    real_rows_ = recorder.trace().real_rows(reference_);
    const std::vector<Tally>& tallies = recorder.tallies();
    const std::vector<Member> marked = recorder.caches().mark(members_);
    const std::vector<Target> targets = targets_of(marked);
    choose_units(marked, recorder);

    bool hides_a_window = false;
    for (size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      at_place(place_of(candidate), [&] {
        settings_.push_back(resolve(candidates_[candidate], targets));
        for (Unit& unit : units_) {
          const Setting& setting = settings_.back()[unit.member];
          if (!setting.shared_scale.empty()) {
            fail("a shared scale cannot be kept in a mix; remove it");
          }
          const Tally& tally = tallies[unit.member];
          unit.choices.push_back(
              {tally.footprint(setting, options_.context).bits});
          unit.measured_sizes.push_back(tally.lengths.footprint(setting));
          hides_a_window |= setting.enable && setting.cfg.keep_last > 0;
        }
      });
    }
    require_reachable_budget();
    if (hides_a_window && !recorder.caches().saw_decoding()) {
      warn(
          "a candidate keeps the latest tokens exact, but `run` does not "
          "decode, so only its last positions gain from that. The mix may not "
          "suit a decoder; let `run` go token by token");
    }
    return true;
  }

  /// Their names let token masks find them.
  std::vector<State> states_off() const {
    std::vector<State> states;
    states.reserve(members_.size());
    for (const Member& member : members_) {
      states.emplace_back(member.target.name, Setting(), Statistics());
    }
    return states;
  }

  static std::string place_of(size_t candidate) {
    return formatted("candidate {} of the search", candidate + 1);
  }

  void require_reachable_budget() const {
    double least = 0;
    for (const Unit& unit : units_) {
      least += fewest_bits(unit.choices);
    }
    if (least > budget()) {
      fail(
          "the budget is {} bits, but the cheapest mix of the candidates takes "
          "{:.3f}, with scales and exact tokens.{}",
          options_.bits,
          least / values_,
          options_.context ? ""
                           : " If the real cache is longer than in `run`, set "
                             "`context`");
    }
  }

  /// Data passes unrounded in a calibration, so its states can be mixed.
  void calibrate(size_t candidate) {
    Recipe recipe = recipe_for(Mix(units_.size(), candidate));
    const bool needs_data = std::ranges::any_of(units_, [&](const Unit& unit) {
      const Setting& setting = settings_[candidate][unit.member];
      return setting.enable && Scheme(setting.cfg).needs_calibration;
    });
    const std::function<void()> loop = [&] {
      snapshot_.rewind();
      const at::AutoGradMode gradients(
          options_.loop && at::GradMode::is_enabled());
      options_.loop ? options_.loop() : void(run_());
    };
    at_place(place_of(candidate), [&] {
      quantize(model_, recipe, needs_data ? loop : nullptr);
    });
    std::vector<State>& states = calibrated_.emplace_back();
    for (const Member& member : members_) {
      states.push_back(member.quantizer->state());
      if (const std::string& note = states.back().setting.note;
          note == kUnreachedNote || note == kLateScopeNote) {
        fail("`loop` never reached {}, but `run` does", member.target.name);
      }
    }
    progress_(++done_steps_, total_steps_);
  }

  /// Where runs are many, one stands for all the candidates that differ only in
  /// their width: that of the nearest to the budget.
  void choose_probes(Unit& unit) const {
    const bool estimates = units_.size() * candidates_.size() > kAffordableRuns;
    const auto setting = [&](size_t i) -> const Setting& {
      return settings_[i][unit.member];
    };
    const auto rank = [&](size_t i) {
      const auto width = static_cast<double>(setting(i).cfg.num_bits);
      return std::pair(std::abs(width - options_.bits), i);
    };
    for (size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      size_t& probe = unit.probes.emplace_back(candidate);
      for (size_t other = 0; estimates && other < candidates_.size(); ++other) {
        if (differ_only_in_width(setting(candidate), setting(other)) &&
            members_of(unit, other).size() == 1 && rank(other) < rank(probe)) {
          probe = other;
        }
      }
    }
  }

  void measure_choices(Unit& unit) {
    std::map<size_t, double> harms;
    for (size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      const size_t probe = unit.probes[candidate];
      if (!harms.contains(probe)) {
        std::vector<State> states = states_off();
        for (const size_t member : members_of(unit, probe)) {
          states[member] = calibrated_[probe][member];
        }
        harms[probe] = harm_of(measure(states));
      }
      const int64_t fewer_bits = settings_[probe][unit.member].cfg.num_bits -
                                 settings_[candidate][unit.member].cfg.num_bits;
      unit.choices[candidate].harm =
          harms[probe] * std::pow(kHarmPerBit, fewer_bits);
    }
  }

  std::vector<size_t> members_of(const Unit& unit, size_t candidate) const {
    if (unit.partner &&
        Scheme(settings_[candidate][unit.member].cfg).leaves_rotated) {
      return {unit.member, *unit.partner};
    }
    return {unit.member};
  }

  std::vector<State> states_of(const Mix& mix) const {
    std::vector<State> states = states_off();
    for (size_t i = 0; i < units_.size(); ++i) {
      for (const size_t member : members_of(units_[i], mix[i])) {
        states[member] = calibrated_[mix[i]][member];
      }
    }
    return states;
  }

  Recipe recipe_for(const Mix& mix) const {
    std::vector<std::pair<std::string, Setting>> named;
    named.reserve(members_.size());
    for (const Member& member : members_) {
      named.emplace_back(member.target.name, Setting());
    }
    for (size_t i = 0; i < units_.size(); ++i) {
      for (const size_t member : members_of(units_[i], mix[i])) {
        named[member].second = settings_[mix[i]][member];
      }
    }
    return recipe_of(named);
  }

  at::Tensor run_with(const std::vector<State>& states) {
    for (size_t i = 0; i < members_.size(); ++i) {
      members_[i].quantizer->set_state(states[i]);
    }
    snapshot_.rewind();
    const at::NoGradGuard no_gradient;
    return run_();
  }

  OutputError measure(const std::vector<State>& states) {
    OutputErrorSum error(options_.logits);
    error.add(reference_, run_with(states), real_rows_);
    progress_(++done_steps_, total_steps_);
    return error.result();
  }

  const ModelRef model_;
  const std::function<at::Tensor()>& run_;
  const SearchOptions& options_;
  const std::vector<Member> members_;
  Snapshot snapshot_;
  const std::function<void(int64_t, int64_t)> progress_;
  const std::vector<Recipe> candidates_;

  at::Tensor reference_;
  at::Tensor real_rows_;
  std::vector<Unit> units_;
  double values_ = 0;
  /// Both by candidate and member.
  std::vector<std::vector<Setting>> settings_;
  std::vector<std::vector<State>> calibrated_;
  int64_t done_steps_ = 0;
  int64_t total_steps_ = 0;
};

} // namespace
} // namespace detail

SearchResult search_recipe(
    ModelRef model,
    const std::function<at::Tensor()>& run,
    const SearchOptions& options) {
  using namespace detail;
  if (!run) {
    fail("search_recipe needs a function that runs the model");
  }
  if (!std::isfinite(options.bits) || options.bits <= 0) {
    fail(
        "search_recipe needs a positive budget in `bits`, not {}",
        options.bits);
  }
  check_context(options.context);
  for (;;) {
    if (auto result = Search(model, run, options).find()) {
      return *std::move(result);
    }
  }
}

} // namespace attnquant
