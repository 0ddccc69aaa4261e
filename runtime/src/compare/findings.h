// What a Comparison keeps for its reports, beyond its public fields.
#pragma once

#include <attnquant/compare.h>

#include <map>
#include <string>
#include <vector>

namespace attnquant::detail {

/// The largest magnitude in each channel of one k or v quantizer's input.
struct ChannelRanges {
  std::string name;
  /// 1 without a head axis.
  int64_t heads;
  /// Head by head.
  std::vector<double> amax;
};

struct Advice {
  /// For QuantizerError::advice.
  std::string text() const {
    return cfg.empty() ? action : action + ". Use cfg: " + cfg;
  }
  bool operator==(const Advice&) const = default;

  std::string action = {};
  /// The whole new `cfg` as YAML, if that changes.
  std::string cfg = {};
};

struct Findings {
  static const Findings& of(const Comparison& comparison) {
    static const Findings none;
    return comparison.findings_ ? *comparison.findings_ : none;
  }
  void attach_to(Comparison& comparison) && {
    comparison.findings_ = std::make_shared<Findings>(std::move(*this));
  }

  // All in the model's order.
  std::vector<std::pair<std::string, double>> median_sqnrs;
  std::vector<ChannelRanges> keys;
  std::vector<ChannelRanges> values;
  /// By its text, since a user may reorder or edit the public list.
  std::map<std::string, Advice> advice;
  /// As YAML.
  std::string recipe;
  /// What the reader must know about the headline figures. Mostly empty.
  std::vector<std::string> caveats;
  bool has_projection = false;
};

} // namespace attnquant::detail
