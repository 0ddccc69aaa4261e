// A comparison as one HTML page.
#include <attnquant/compare.h>

#include "base/format.h"
#include "compare/page/heat_map.h"
#include "compare/page/layer_chart.h"
#include "compare/page/markup.h"
#include "compare/page/style.h"
#include "compare/wording.h"
#include "io/file.h"

#include <fmt/ranges.h>

namespace attnquant {
namespace detail {
namespace {

/// Empty if `body` is.
std::string page_section(
    std::string_view title,
    std::string_view explanation,
    std::string_view body,
    std::string_view beside_title = {}) {
  if (body.empty()) {
    return {};
  }
  return formatted(
      "<section>\n<header><div><h2>{}</h2>\n<p>{}</p></div>{}</header>\n{}</"
      "section>\n",
      title,
      explanation,
      beside_title,
      body);
}

/// Shows the first few of `items`, and the rest on a click.
std::string folded_list(const std::vector<std::string>& items) {
  constexpr size_t kShown = 6;
  std::string html;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i == kShown) {
      html += formatted(
          "<details><summary>{} more</summary>\n", items.size() - kShown);
    }
    html += items[i];
  }
  return items.size() > kShown ? html + "</details>\n" : html;
}

std::string figure_cards(const Comparison& comparison) {
  std::string html = "<dl>\n";
  for (const auto& [label, value, unit] : headline_figures(comparison)) {
    html += formatted(
        "<div><dt>{}</dt><dd>{} <small>{}</small></dd></div>\n",
        label,
        html_text(value),
        unit);
  }
  return html + "</dl>\n";
}

std::string advice_blocks(const Comparison& comparison) {
  std::string html;
  for (const auto& [advice, quantizers] : advice_groups(comparison)) {
    std::vector<std::string> lines;
    lines.reserve(quantizers.size());
    for (const auto& [name, flags] : quantizers) {
      lines.push_back(
          formatted("<p><code>{}</code> {}</p>\n", html_text(name), flags));
    }
    html += formatted(
        "<div class=\"advice\"><h3>{}</h3>\n{}{}</div>\n",
        html_text(advice.action),
        advice.cfg.empty()
            ? ""
            : formatted("<pre>cfg: {}</pre>\n", html_text(advice.cfg)),
        folded_list(lines));
  }
  return html;
}

std::string ranking_table(const Comparison& comparison) {
  Ranking ranking(comparison);
  ranking.columns.push_back({"format"});
  for (size_t i = 0; i < ranking.rows.size(); ++i) {
    ranking.rows[i].push_back(comparison.quantizers[i].format);
  }
  constexpr const char* kClasses[] = {"", " class=number", " class=flags"};
  std::string html = "<div class=\"scroll\"><table>\n<tr>";
  for (const auto& [heading, style] : ranking.columns) {
    html += formatted(
        "<th{}>{}</th>",
        style == Column::kRight ? kClasses[style] : "",
        heading);
  }
  for (const TableRow& row : ranking.rows) {
    html += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      const Column::Style style = ranking.columns[i].style;
      html += formatted(
          "<td{}>{}</td>",
          kClasses[style],
          style == Column::kOptional && row[i] == "-" ? "" : html_text(row[i]));
    }
  }
  html += "</tr>\n</table></div>\n";
  if (!ranking.folder.empty()) {
    html += formatted(
        "<p>Sources are in <code>{}</code></p>\n", html_text(ranking.folder));
  }
  return html;
}

std::string page_body(const Comparison& comparison) {
  const Findings& findings = Findings::of(comparison);
  return figure_cards(comparison) +
         page_section(
             "Error by layer",
             "Median SQNR over channels, of the worst quantizer of each kind. "
             "Higher is better, and 6 dB is one bit.",
             layer_chart(findings)) +
         page_section(
             "Flags and advice",
             "An offset channel lies far from zero, and an outlier varies far "
             "more than the others.",
             advice_blocks(comparison)) +
         page_section(
             "Key and value ranges",
             "Each channel's largest magnitude, as a multiple of its layer's "
             "median. A bright channel stretches any scale that it shares.",
             heat_map("Keys", findings.keys) +
                 heat_map("Values", findings.values),
             heat_map_legend()) +
         page_section(
             "Quantizers",
             "The worst first. SQNR is in dB, and flushed values were rounded "
             "to zero.",
             ranking_table(comparison)) +
         page_section(
             "Recipe",
             "Saved as a file, it gives these quantizers these settings.",
             formatted("<pre>{}</pre>\n", html_text(findings.recipe)));
}

} // namespace
} // namespace detail

void Comparison::save_html(const std::filesystem::path& path) const {
  detail::write_file(
      path,
      detail::formatted(
          R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>What quantization costs</title>
<style>{}</style>
</head>
<body>
<h1>What quantization costs</h1>
<p>The model with {} attnquant quantizer{} on, against the same model in float. {}</p>
{}</body>
</html>
)",
          detail::kPageStyle,
          quantizers.size(),
          quantizers.size() == 1 ? "" : "s",
          fmt::join(detail::Findings::of(*this).caveats, " "),
          detail::page_body(*this)));
}

} // namespace attnquant
