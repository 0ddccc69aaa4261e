// A comparison as text for a terminal.
#include <attnquant/compare.h>

#include "base/format.h"
#include "compare/findings.h"
#include "compare/wording.h"

#include <ostream>

namespace attnquant {

std::ostream& operator<<(std::ostream& stream, const Comparison& comparison) {
  using namespace detail;
  std::string text;
  for (const auto& [label, value, unit] : headline_figures(comparison)) {
    text += formatted(
        "{:<17}{}{}{}\n", label, value, unit.empty() ? "" : " ", unit);
  }
  for (const std::string& caveat : Findings::of(comparison).caveats) {
    text += caveat + '\n';
  }
  const Ranking ranking(comparison);
  text += '\n' + text_table(ranking.columns, ranking.rows);
  if (!ranking.folder.empty()) {
    text += formatted("Sources are in {}\n", printable(ranking.folder));
  }
  for (const auto& [advice, quantizers] : advice_groups(comparison)) {
    text += formatted(
        "\n{}{}\n",
        printable(advice.text()),
        advice.cfg.empty() ? "" : " in a rule for");
    for (const auto& [name, flags] : quantizers) {
      text += formatted(
          "  {}{}{}\n", printable(name), flags.empty() ? "" : ": ", flags);
    }
  }
  return stream << text;
}

} // namespace attnquant
