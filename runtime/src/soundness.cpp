#include "soundness.h"

#include "error.h"
#include "operand.h"
#include "quant/exact_tokens.h"
#include "recipe/config_traits.h"

#include <algorithm>
#include <map>

namespace attnquant::detail {
namespace {

constexpr std::string_view kRotateBack =
    "'rotate: {enable: true, mode: rotate_back}'";

class RotationCheck {
 public:
  explicit RotationCheck(const std::vector<State>& states) {
    for (const State& state : states) {
      configs_[state.name] = &state.setting.cfg;
      const auto operand = Operand::named(state.name);
      if (operand) {
        partners_[state.name] = operand->rotation_partner();
      }
      if (operand && operand->letter == 'v') {
        partners_[operand->rotation_partner()] = state.name;
        partners_[operand->site + "scores_quantizer"] = "";
      }
      rotates_layers_ |= leaves_rotated(state.setting.cfg) &&
                         (state.name.ends_with(".weight_quantizer") ||
                          state.name.ends_with(".input_quantizer"));
    }
  }

  std::optional<std::string> fault_of(const State& state) const {
    const auto partner = partners_.find(state.name);
    if (!leaves_rotated(state.setting.cfg) || partner == partners_.end()) {
      return std::nullopt;
    }
    const auto other = configs_.find(partner->second);
    if (other != configs_.end() && leaves_rotated(*other->second)) {
      return fault_of_sizes(state, other->first, *other->second);
    }
    const std::string fault =
        other == configs_.end()
            ? fmt::format(
                  "{} leaves its output rotated, and no quantizer cancels "
                  "that. Use {}",
                  state.name,
                  kRotateBack)
            : fmt::format(
                  "{} is rotated but {} is not, which would break the "
                  "attention. Rotate both (a rule with 'cfg: {{rotate: true}}' "
                  "and 'enable: false' rotates without rounding), or use {}",
                  state.name,
                  other->first,
                  kRotateBack);
    if (may_be_cancelled_elsewhere(state.name)) {
      warn(fault + ", unless something else undoes the rotation");
      return std::nullopt;
    }
    return fault;
  }

 private:
  static std::optional<std::string> fault_of_sizes(
      const State& state, const std::string& other, const Config& other_cfg) {
    const auto size = state.setting.cfg.rotate->block_size;
    const auto other_size = other_cfg.rotate->block_size;
    if (!size || size == other_size) {
      return std::nullopt;
    }
    const std::string fault = fmt::format(
        "{} and {} must be rotated alike; give both the same block_size",
        state.name,
        other);
    if (other_size) {
      return fault;
    }
    warn(fault); // The default depends on the input, and may be the same.
    return std::nullopt;
  }

  /// By the user's code, where the site lacks the tool's q and k quantizers, or
  /// for values by the output projection.
  bool may_be_cancelled_elsewhere(const std::string& name) const {
    const auto operand = Operand::named(name);
    if (!operand) {
      return rotates_layers_ && name.ends_with("context_quantizer");
    }
    return !configs_.contains(operand->site + "q_bmm_quantizer") ||
           !configs_.contains(operand->site + "k_bmm_quantizer") ||
           (rotates_layers_ && operand->letter == 'v');
  }

  std::map<std::string, const Config*> configs_;
  /// Has each quantizer of an attention site.
  std::map<std::string, std::string> partners_;
  bool rotates_layers_ = false;
};

bool has_statistic_across_tokens(const Config& cfg) {
  const auto has = [](const std::vector<int64_t>& axes, int64_t axis) {
    return std::ranges::find(axes, axis) != axes.end();
  };
  const bool scales_by_channel = cfg.blocks
                                     ? cfg.blocks->sizes.contains(kTokenAxis)
                                     : has(cfg.axis, -1) || has(cfg.axis, 3);
  return (has_dynamic_scales(cfg) && scales_by_channel) ||
         (cfg.bias && cfg.bias->dynamic && has(cfg.bias->axes, kTokenAxis));
}

} // namespace

void check_exact_tokens(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    const Setting& setting = states[i].setting;
    if (!setting.enable || !keeps_tokens(setting.cfg)) {
      continue;
    }
    const Site& site = members[i].quantizer->site();
    const std::string place =
        setting.rule.empty()
            ? states[i].name
            : fmt::format("{}, set by {}", states[i].name, setting.rule);
    if (site.placement == Placement::kCache) {
      fail(
          "{}: keep_first and keep_last need each token's position, which is "
          "unknown under --kv-at=cache. Remove them, or revert and rewrite "
          "with --kv-at=product",
          place);
    }
    if (!site.has_tokens()) {
      fail("{}: it has no tokens for keep_first or keep_last", place);
    }
  }
}

std::optional<std::string> find_uncancelled_rotation(
    const std::vector<State>& states) {
  const RotationCheck check(states);
  for (const State& state : states) {
    if (auto fault = check.fault_of(state)) {
      return fault;
    }
  }
  return std::nullopt;
}

void warn_of_statistics_across_new_tokens(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].quantizer->site().placement == Placement::kCache &&
        states[i].setting.enable &&
        has_statistic_across_tokens(states[i].setting.cfg)) {
      warn(
          fmt::format(
              "{} stands at the cache, so its dynamic scale or bias for each "
              "channel covers only the new tokens, and a single decoded token "
              "passes almost exactly. Make it static, or use --kv-at=product",
              states[i].name));
      return;
    }
  }
}

} // namespace attnquant::detail
