#include "compare/page/markup.h"

#include "base/format.h"
#include "compare/wording.h"
#include "io/document.h"
#include "io/json.h"

#include <algorithm>

namespace attnquant::detail {

std::string html_text(std::string_view text) {
  // On the way through JSON, bytes that are no UTF-8 become U+FFFD.
  const Node valid = parse_json(Json(text).dump(), "text", 1);
  std::string html;
  for (const char c : valid.scalar) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      html += formatted("&#{};", static_cast<int>(c));
    } else {
      html += static_cast<unsigned char>(c) < ' ' && c != '\n' ? ' ' : c;
    }
  }
  return html;
}

std::vector<std::string> short_labels(std::vector<std::string> names) {
  for (int end = 0; end < 2 && names.size() > 1; ++end) {
    const size_t shared = shared_prefix(names, '.');
    for (std::string& name : names) {
      name.erase(0, shared);
      std::ranges::reverse(name);
    }
  }
  return names;
}

} // namespace attnquant::detail
