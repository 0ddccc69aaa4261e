// The chart of error by layer.
#pragma once

#include "compare/findings.h"

namespace attnquant::detail {

/// Inline SVG with a line for each kind of quantizer, and its legend.
std::string layer_chart(const Findings& findings);

} // namespace attnquant::detail
