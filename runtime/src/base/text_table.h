// Aligned text for a terminal.
#pragma once

#include <string>
#include <vector>

namespace attnquant::detail {

struct Column {
  enum Style {
    kLeft,
    kRight,
    /// Left out if every cell is "-".
    kOptional,
  };

  std::string heading;
  Style style = kLeft;
};

using TableRow = std::vector<std::string>;

/// Line breaks and escape codes become spaces.
std::string printable(std::string text);

/// A line for the headings, and one for each row.
std::string text_table(
    const std::vector<Column>& columns, std::vector<TableRow> rows);

} // namespace attnquant::detail
