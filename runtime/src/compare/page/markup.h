// Users' text on the page.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace attnquant::detail {

/// Valid UTF-8 that stays text in an element or a quoted attribute.
std::string html_text(std::string_view text);

/// Dotted names without the parts that all of them start or end with.
std::vector<std::string> short_labels(std::vector<std::string> names);

} // namespace attnquant::detail
