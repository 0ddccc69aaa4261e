// The words and numbers that a comparison's table and page share.
#pragma once

#include <attnquant/compare.h>

#include "base/text_table.h"
#include "compare/findings.h"

#include <string>
#include <vector>

namespace attnquant::detail {

/// "a, b, c and 5 more".
std::string first_few(const std::vector<std::string>& items);

/// How many leading characters all of `names` share, up to a `separator`.
size_t shared_prefix(const std::vector<std::string>& names, char separator);

/// With one decimal, and "-" for NaN.
std::string decibel_text(double sqnr);

struct Figure {
  std::string label;
  std::string value;
  std::string unit = {};
};

/// Those of the output, then the bits per value.
std::vector<Figure> headline_figures(const Comparison& comparison);

struct Ranking {
  explicit Ranking(const Comparison& comparison);

  std::vector<Column> columns;
  std::vector<TableRow> rows;
  /// Where the rows' files are. Empty, or it ends in a slash.
  std::string folder;
};

/// Quantizers that get the same advice.
struct AdviceGroup {
  /// With a capital letter.
  Advice advice;
  /// Each name, and its flagged channels if it has any.
  std::vector<std::pair<std::string, std::string>> quantizers;
};

/// In the order of the ranking. Flags that need no advice come last.
std::vector<AdviceGroup> advice_groups(const Comparison& comparison);

} // namespace attnquant::detail
