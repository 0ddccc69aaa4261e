// The heat map of ranges by layer and channel.
#pragma once

#include "compare/findings.h"

namespace attnquant::detail {

/// A strip for each of `rows`. Empty if there are none.
std::string heat_map(
    std::string_view title, const std::vector<ChannelRanges>& rows);

std::string heat_map_legend();

} // namespace attnquant::detail
