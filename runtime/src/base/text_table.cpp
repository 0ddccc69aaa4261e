#include "base/text_table.h"

#include "base/format.h"

#include <algorithm>

namespace attnquant::detail {

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

std::string text_table(
    const std::vector<Column>& columns, std::vector<TableRow> rows) {
  std::vector<std::string> lines(rows.size() + 1);
  for (size_t i = 0; i < columns.size(); ++i) {
    const auto& [heading, style] = columns[i];
    std::vector<std::string> cells{heading};
    size_t width = heading.size();
    bool is_blank = true;
    for (TableRow& row : rows) {
      is_blank &= row[i] == "-";
      width = std::max(width, row[i].size());
      cells.push_back(printable(std::move(row[i])));
    }
    if (style == Column::kOptional && is_blank) {
      continue;
    }
    for (size_t line = 0; line < lines.size(); ++line) {
      lines[line] += style == Column::kRight
                         ? formatted("{:>{}}  ", cells[line], width)
                         : formatted("{:<{}}  ", cells[line], width);
    }
  }
  std::string table;
  for (const std::string& line : lines) {
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

} // namespace attnquant::detail
