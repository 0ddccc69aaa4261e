// A comparison as JSON.
#include <attnquant/compare.h>

#include "base/format.h"
#include "io/document.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace attnquant {
namespace detail {
namespace {

/// JSON has no infinity. The largest double sorts as one does.
std::string json_figure(std::optional<double> value) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  return !value || std::isnan(*value)
             ? "null"
             : formatted("{}", std::clamp(*value, -kLargest, kLargest));
}

std::string json_flags(const std::vector<FlaggedChannel>& flags) {
  std::vector<std::string> items;
  for (const FlaggedChannel& flag : flags) {
    items.push_back(formatted(
        R"({{"head": {}, "channel": {}, "mean": {}, "ratio": {}}})",
        flag.head ? std::to_string(*flag.head) : "null",
        flag.channel,
        json_figure(flag.mean),
        json_figure(flag.ratio)));
  }
  return formatted("[{}]", fmt::join(items, ", "));
}

std::string json_quantizer(const QuantizerError& error) {
  const bool was_called = !error.file.empty();
  return formatted(
      R"({{"name": {}, "file": {}, "line": {}, "format": {}, )"
      R"("bits_per_value": {}, "median_sqnr_db": {}, "sqnr_db": {}, )"
      R"("clipped": {}, "flushed": {}, "offset_channels": {}, )"
      R"("outlier_channels": {}, "advice": {}}})",
      json_string(error.name),
      was_called ? json_string(error.file) : "null",
      was_called ? std::to_string(error.line) : "null",
      json_string(error.format),
      json_figure(error.bits_per_value),
      json_figure(error.median_sqnr_db),
      json_figure(error.sqnr_db),
      json_figure(error.clipped),
      json_figure(error.flushed),
      json_flags(error.offset_channels),
      json_flags(error.outlier_channels),
      error.advice.empty() ? "null" : json_string(error.advice));
}

} // namespace
} // namespace detail

std::string Comparison::to_json() const {
  using namespace detail;
  std::vector<std::string> items;
  for (const QuantizerError& error : quantizers) {
    items.push_back("\n    " + json_quantizer(error));
  }
  return formatted(
      R"({{
  "version": 1,
  "output": {{"sqnr_db": {}, "max_error": {}, "kl_divergence": {}, "top1_agreement": {}}},
  "bits_per_value": {},
  "context": {},
  "quantizers": [{}
  ]
}}
)",
      json_figure(output.sqnr_db),
      json_figure(output.max_error),
      json_figure(output.kl_divergence),
      json_figure(output.top1_agreement),
      json_figure(bits_per_value),
      context,
      fmt::join(items, ","));
}

} // namespace attnquant
