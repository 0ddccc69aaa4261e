// A comparison as JSON.
#include <attnquant/compare.h>

#include "compare/findings.h"
#include "io/json.h"

#include <algorithm>
#include <limits>

namespace attnquant {
namespace detail {
namespace {

/// JSON has no infinity. The largest double sorts as one does.
Json json_figure(std::optional<double> value) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  return value ? std::clamp(*value, -kLargest, kLargest) : Json();
}

Json json_flags(const std::vector<FlaggedChannel>& flags) {
  Json::List items;
  for (const FlaggedChannel& flag : flags) {
    items.emplace_back(
        Json::Map{
            {"head", flag.head},
            {"channel", flag.channel},
            {"mean", json_figure(flag.mean)},
            {"ratio", json_figure(flag.ratio)}});
  }
  return items;
}

Json json_quantizer(const QuantizerError& error) {
  const bool was_called = !error.file.empty();
  return Json::Map{
      {"name", error.name},
      {"file", was_called ? error.file : Json()},
      {"line", was_called ? error.line : Json()},
      {"format", error.format},
      {"bits_per_value", json_figure(error.bits_per_value)},
      {"median_sqnr_db", json_figure(error.median_sqnr_db)},
      {"sqnr_db", json_figure(error.sqnr_db)},
      {"clipped", json_figure(error.clipped)},
      {"flushed", json_figure(error.flushed)},
      {"offset_channels", json_flags(error.offset_channels)},
      {"outlier_channels", json_flags(error.outlier_channels)},
      {"advice", error.advice.empty() ? Json() : error.advice}};
}

Json json_output(const Comparison& comparison) {
  const OutputError& output = comparison.output;
  Json::List differences;
  for (const std::optional<int64_t>& position : output.first_differences) {
    differences.emplace_back(position);
  }
  return Json::Map{
      {"sqnr_db", json_figure(output.sqnr_db)},
      {"max_error", json_figure(output.max_error)},
      {"kl_divergence", json_figure(output.kl_divergence)},
      {"top1_agreement", json_figure(output.top1_agreement)},
      {"same_sequences", json_figure(output.same_sequences)},
      {"first_differences", output.same_sequences ? differences : Json()},
      {"measured_bits_per_value",
       json_figure(comparison.measured_bits_per_value)},
      {"measured_context", comparison.measured_context}};
}

} // namespace
} // namespace detail

std::string Comparison::to_json() const {
  using namespace detail;
  Json::List items;
  for (const QuantizerError& error : quantizers) {
    items.push_back(json_quantizer(error));
  }
  const Json report = Json::Map{
      {"version", 1},
      {"output", json_output(*this)},
      {"bits_per_value", json_figure(bits_per_value)},
      {"context", context},
      {"is_projection", Findings::of(*this).has_projection},
      {"quantizers", items}};
  return report.dump(/*indent=*/2) + '\n';
}

} // namespace attnquant
