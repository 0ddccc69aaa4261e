#include "compare/wording.h"

#include "base/format.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>

namespace attnquant::detail {
namespace {

std::string number_text(double value, fmt::format_string<double&> format) {
  return std::isnan(value) ? "-" : formatted(format, value);
}

/// Only none reads as 0%, and only all as 100%.
std::string percent_text(double share) {
  if (share == 0 || share == 1) {
    return share == 0 ? "0%" : "100%";
  }
  if (share < 1e-4 || share > 1 - 1e-4) {
    return share < 1e-4 ? "<0.01%" : ">99.99%";
  }
  return number_text(100 * share, "{:.2f}%");
}

std::string channel_text(const FlaggedChannel& flag) {
  return flag.head ? formatted("head {} channel {}", *flag.head, flag.channel)
                   : formatted("channel {}", flag.channel);
}

std::string flags_text(const QuantizerError& error) {
  std::vector<std::string> offsets;
  offsets.reserve(error.offset_channels.size());
  for (const FlaggedChannel& flag : error.offset_channels) {
    offsets.push_back(
        formatted("{} (mean {:.4g})", channel_text(flag), flag.mean));
  }
  std::vector<std::string> outliers;
  outliers.reserve(error.outlier_channels.size());
  for (const FlaggedChannel& flag : error.outlier_channels) {
    outliers.push_back(
        formatted("{} ({:.1f}x)", channel_text(flag), flag.ratio));
  }
  std::vector<std::string> parts;
  if (!offsets.empty()) {
    parts.push_back("offset in " + first_few(offsets));
  }
  if (!outliers.empty()) {
    parts.push_back("outlier in " + first_few(outliers));
  }
  return formatted("{}", fmt::join(parts, "; "));
}

std::string flag_kinds(const QuantizerError& error) {
  if (error.offset_channels.empty()) {
    return error.outlier_channels.empty() ? "-" : "outlier";
  }
  return error.outlier_channels.empty() ? "offset" : "offset, outlier";
}

std::vector<Figure> sequence_figures(
    double same, const std::vector<std::optional<int64_t>>& first_differences) {
  std::vector<int64_t> positions;
  for (const std::optional<int64_t>& position : first_differences) {
    if (position) {
      positions.push_back(*position);
    }
  }
  std::vector<Figure> figures{
      {"same sequences",
       percent_text(same),
       formatted(
           "({} of {})",
           first_differences.size() - positions.size(),
           first_differences.size())}};
  if (!positions.empty()) {
    std::ranges::sort(positions);
    figures.push_back(
        {"the others part",
         formatted("after {}", positions[(positions.size() - 1) / 2]),
         formatted(
             "tokens at the median, and {} at the earliest",
             positions.front())});
  }
  return figures;
}

/// `error` must have some. It gets a capital letter.
Advice advice_for(const QuantizerError& error, const Findings& findings) {
  const auto found = findings.advice.find(error.advice);
  Advice advice =
      found == findings.advice.end() ? Advice{error.advice} : found->second;
  advice.action[0] = static_cast<char>(
      std::toupper(static_cast<unsigned char>(advice.action[0])));
  return advice;
}

} // namespace

std::string first_few(const std::vector<std::string>& items) {
  const int64_t shown = std::min<int64_t>(std::ssize(items), 3);
  const std::string text =
      formatted("{}", fmt::join(items.begin(), items.begin() + shown, ", "));
  return shown == std::ssize(items)
             ? text
             : formatted("{} and {} more", text, std::ssize(items) - shown);
}

size_t shared_prefix(const std::vector<std::string>& names, char separator) {
  if (names.empty()) {
    return 0;
  }
  const auto [first, last] = std::ranges::minmax(names);
  const std::string_view shared(
      first.begin(), std::ranges::mismatch(first, last).in1);
  return shared.rfind(separator) + 1;
}

std::string decibel_text(double sqnr) {
  return number_text(sqnr, "{:.1f}");
}

std::vector<Figure> headline_figures(const Comparison& comparison) {
  const OutputError& output = comparison.output;
  std::vector<Figure> figures{
      {"output SQNR", decibel_text(output.sqnr_db), "dB"},
      {"largest error", number_text(output.max_error, "{:.3g}")}};
  if (output.same_sequences) {
    figures =
        sequence_figures(*output.same_sequences, output.first_differences);
  }
  if (output.kl_divergence) {
    figures.push_back(
        {"KL divergence",
         number_text(*output.kl_divergence, "{:.3g}"),
         "nats"});
  }
  if (output.top1_agreement) {
    figures.push_back(
        {"top-1 agreement", percent_text(*output.top1_agreement)});
  }
  if (std::isnan(comparison.measured_bits_per_value)) {
    return figures;
  }
  figures.push_back(
      {"keys and values",
       number_text(comparison.measured_bits_per_value, "{:.2f}"),
       formatted("bits at {} tokens", comparison.measured_context)});
  if (Findings::of(comparison).has_projection) {
    figures.push_back(
        {"projection",
         number_text(comparison.bits_per_value, "{:.2f}"),
         formatted(
             "bits at {} tokens; no error was measured for it",
             comparison.context)});
  }
  return figures;
}

Ranking::Ranking(const Comparison& comparison)
    : columns{
          {"quantizer"},
          {"median SQNR", Column::kRight},
          {"SQNR", Column::kRight},
          {"clipped", Column::kRight},
          {"flushed", Column::kRight},
          {"bits", Column::kRight},
          {"source"},
          {"flags", Column::kOptional}} {
  std::vector<std::string> files;
  for (const QuantizerError& error : comparison.quantizers) {
    if (!error.file.empty()) {
      files.push_back(error.file);
    }
  }
  if (!files.empty()) {
    folder = files.front().substr(0, shared_prefix(files, '/'));
  }
  for (const QuantizerError& error : comparison.quantizers) {
    rows.push_back(
        {error.name,
         decibel_text(error.median_sqnr_db),
         decibel_text(error.sqnr_db),
         percent_text(error.clipped),
         percent_text(error.flushed),
         number_text(error.bits_per_value, "{:.2f}"),
         error.file.empty()
             ? "not reached"
             : formatted("{}:{}", error.file.substr(folder.size()), error.line),
         flag_kinds(error)});
  }
}

std::vector<AdviceGroup> advice_groups(const Comparison& comparison) {
  std::vector<AdviceGroup> groups;
  AdviceGroup harmless{{"No change is advised for these"}, {}};
  for (const QuantizerError& error : comparison.quantizers) {
    const std::string flags = flags_text(error);
    if (error.advice.empty()) {
      if (!flags.empty()) {
        harmless.quantizers.emplace_back(error.name, flags);
      }
      continue;
    }
    const Advice advice = advice_for(error, Findings::of(comparison));
    auto group = std::ranges::find(groups, advice, &AdviceGroup::advice);
    if (group == groups.end()) {
      group = groups.insert(group, {advice, {}});
    }
    group->quantizers.emplace_back(error.name, flags);
  }
  if (!harmless.quantizers.empty()) {
    groups.push_back(std::move(harmless));
  }
  return groups;
}

} // namespace attnquant::detail
