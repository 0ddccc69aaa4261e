// Carries out the environment's request on every quantizer of the process.
#include "base/error.h"
#include "environment/ledger.h"
#include "environment/request.h"
#include "environment/waiting_sites.h"
#include "model/steward.h"
#include "model/transaction.h"
#include "workflow/apply.h"
#include "workflow/scope_plans.h"

#include <unistd.h>

#include <algorithm>
#include <set>

namespace attnquant::detail {
namespace {

/// A program that never calls the runtime has no handler for its errors, or one
/// that would go on in float.
template <typename Action>
decltype(auto) or_stop(Action&& action) {
  try {
    return action();
  } catch (const c10::Error& error) {
    stop_program(error.msg());
  } catch (const std::exception& error) {
    stop_program(error.what());
  }
}

std::string size_text(int64_t bytes) {
  const bool is_large = bytes >= 1 << 20;
  return formatted(
      "{:.1f} {}",
      static_cast<double>(bytes) / (is_large ? 1 << 20 : 1 << 10),
      is_large ? "MiB" : "KiB");
}

std::string usage_text(const CacheTotals& totals, int64_t keys_and_values) {
  if (totals.peak_float_bytes == 0) {
    return "No cache held codes, so no memory was saved. That needs a KV cache "
           "and --pack";
  }
  const int64_t unseen = keys_and_values - totals.holders;
  return formatted(
      "{} peaked at {}, {:.2f} of its {} as floats. {} calls read codes, and "
      "{} first had to make floats",
      unseen > 0 ? formatted(
                       "{} of {} for k and v gave no codes, and what they "
                       "cache is not counted. The rest of the cache",
                       unseen,
                       keys_and_values)
                 : "The cache",
      size_text(totals.peak_bytes),
      static_cast<double>(totals.peak_bytes) /
          static_cast<double>(totals.peak_float_bytes),
      size_text(totals.peak_float_bytes),
      totals.fused_calls.load(),
      totals.decoded_calls.load());
}

class Process final : public Steward {
 public:
  explicit Process(Request request) : request_(std::move(request)) {}

  void adopt(const std::shared_ptr<Quantizer>& quantizer) override {
    const std::lock_guard lock(mutex_);
    if (made_++ == 0 && !request_.recipe) {
      saved_ = std::make_shared<const States>(or_stop([&] {
        return at_place(
            "ATTNQUANT_STATE", [&] { return read_state_file(request_.file); });
      }));
      for (const auto& [name, state] : *saved_) {
        unused_.insert(unscoped_name(state.scope, name));
      }
    }
    keys_and_values_ += quantizer->site().is_key_or_value();
    unused_.erase(waiting_.add(quantizer));
    quantizer->set_care(Care::kWaiting);
  }

  void adopt_scoped(const Quantizer& quantizer, bool is_first) override {
    const State state = quantizer.state();
    or_stop([&] {
      at_place(request_.text, [&] {
        if (request_.recipe) {
          require_calibration(state);
        }
        if (state.setting.note == kLateScopeNote) {
          quantizer.require_scope_calibrated();
        }
      });
    });
    const std::lock_guard lock(mutex_);
    ++made_;
    enabled_ += state.setting.enable;
    // The first takes over the cache of the one that it stands in for.
    keys_and_values_ += quantizer.site().is_key_or_value() && !is_first;
    if (request_.calibrates()) {
      ledger_.enter(quantizer, state);
    }
  }

  void configure(const Quantizer& quantizer) override {
    const std::lock_guard lock(mutex_);
    if (quantizer.care() != Care::kWaiting) {
      return; // Another thread came first.
    }
    std::vector<Member> members;
    or_stop([&] {
      at_place(request_.text, [&] {
        if (!has_checked_fit_) {
          check_fit(waiting_.all());
        }
        members = waiting_.take(quantizer);
        request_.recipe ? apply_recipe(*request_.recipe, members)
                        : apply_state(members);
      });
    });
    for (const Member& member : members) {
      member.quantizer->set_care(Care::kKept);
    }
    if (!std::exchange(has_begun_, true)) {
      tell(formatted(
          "{}: {}",
          request_.text,
          request_.calibrates() ? "observing in float until the program ends"
                                : "quantizing"));
    }
  }

  void note_observed(const State& state) override {
    ledger_.update(state);
  }

  void release(const State& state) override {
    const std::lock_guard lock(mutex_);
    enabled_ -= state.setting.enable;
    ledger_.remove(state.name);
    ++released_;
  }

  /// Does not use ATen.
  void finish() {
    if (getpid() != process_) {
      return; // A forked child would replace its parent's file.
    }
    const std::lock_guard lock(mutex_);
    if (released_ > 0) {
      tell(formatted(
          "the program configured {} of its {} quantizers itself, which "
          "overrides {}",
          released_,
          made_,
          request_.text));
    }
    if (has_begun_ && !unused_.empty()) {
      tell(formatted(
          "warning: {} has {} quantizers that the program never made, such as "
          "{}. If it is another program's, scales may have reached the wrong "
          "layers",
          request_.file.string(),
          unused_.size(),
          *unused_.begin()));
    }
    if (!has_begun_ && (released_ < made_ || made_ == 0)) {
      tell(formatted(
          "{} had no effect, because the program {}",
          request_.text,
          made_ == 0      ? "made no quantizer. Was its attention rewritten?"
          : released_ > 0 ? "called none of the others"
                          : "called no quantizer"));
    } else if (has_begun_ && request_.calibrates()) {
      tell(or_stop([&] { return ledger_.write(request_.file); }));
    } else {
      tell(formatted(
          "{} of {} quantizers were turned on by the environment. {}",
          enabled_,
          made_,
          usage_text(totals, keys_and_values_)));
    }
  }

  CacheTotals totals;

 private:
  /// Fails if the request reaches none of the quantizers so far. It waits for
  /// those of an object, since the project may have gained all the others.
  void check_fit(const std::vector<Member>& members) {
    const auto of_object =
        std::ranges::find_if(members, [](const Member& member) {
          return member.site().home == Home::kObject;
        });
    has_checked_fit_ = of_object != members.end() || enabled_ > 0;
    if (of_object == members.end() || enabled_ > 0) {
      return;
    }
    if (request_.recipe) {
      const std::vector<Target> targets = targets_of(members);
      if (!program_has_scopes || !awaits_scopes(*request_.recipe, targets)) {
        resolve(*request_.recipe, targets);
      }
    } else if (std::ranges::none_of(members, [&](const Member& member) {
                 return saved_->contains(member.target.name);
               })) {
      fail(
          "the file names its quantizers like '{}', but the environment knows "
          "them by class and order, like '{}'. A module's path is known only "
          "to attnquant::load_state, so call that, or write the file with "
          "ATTNQUANT_CALIBRATE and this program",
          saved_->empty() ? "" : saved_->begin()->first,
          of_object->target.name);
    }
  }

  void apply_recipe(const Recipe& recipe, const std::vector<Member>& members) {
    std::vector<State> states =
        plan_states(members, settings_for(recipe, targets_of(members)));
    warn_of_doubts(members, states);
    for (size_t i = 0; i < members.size(); ++i) {
      State& state = states[i];
      require_calibration(state);
      enabled_ += state.setting.enable;
      if (request_.calibrates()) {
        ledger_.enter(*members[i].quantizer, state);
        if (may_spread(members[i], state)) {
          state.spread.watch();
        }
      } else {
        state = State(state.name, state.setting, {});
      }
    }
    plan_scopes(
        members,
        states,
        {std::make_shared<const Recipe>(recipe), request_.calibrates()});
    for (size_t i = 0; i < members.size(); ++i) {
      install(*members[i].quantizer, std::move(states[i]));
    }
  }

  void require_calibration(const State& state) const {
    if (state.searches()) {
      fail(
          "{}: mse_search needs two passes over the data, and a run is one. "
          "Choose another calibrator, or call attnquant::quantize",
          state.name);
    }
    if (state.calibrates() && !request_.calibrates()) {
      fail(
          "{} needs calibration. Run once with ATTNQUANT_CALIBRATE=FILE as "
          "well, and then with ATTNQUANT_STATE=FILE. Or take a recipe that "
          "needs none, such as int8_per_token_kv",
          state.name);
    }
  }

  void apply_state(const std::vector<Member>& members) {
    const Drift drift = install_saved(members, saved_, request_.file);
    if (!drift.gained.empty() && !std::exchange(has_warned_of_gained_, true)) {
      warn_of_gained(drift.gained, request_.file);
    }
    for (const Member& member : members) {
      const auto entry = saved_->find(member.target.name);
      enabled_ += entry != saved_->end() && entry->second.setting.enable;
    }
  }

  const Request request_;
  const pid_t process_ = getpid();
  Ledger ledger_;

  std::mutex mutex_;
  std::shared_ptr<const States> saved_;
  /// Of its entries, those that no quantizer has had so far.
  std::set<std::string> unused_;
  WaitingSites waiting_;
  bool has_begun_ = false;
  bool has_checked_fit_ = false;
  bool has_warned_of_gained_ = false;
  int64_t made_ = 0;
  int64_t keys_and_values_ = 0;
  int64_t enabled_ = 0;
  int64_t released_ = 0;
};

/// The program's own static objects are made after this, so `finish` runs after
/// they are destroyed, and misses nothing that they do.
[[maybe_unused]] const bool kHasRequest = [] {
  std::optional<Request> request = or_stop(Request::read);
  if (request) {
    static auto* const process = new Process(std::move(*request));
    process_steward = process;
    process_totals = &process->totals;
    std::atexit([] { process->finish(); });
  }
  return request.has_value();
}();

} // namespace
} // namespace attnquant::detail
