// From a quantizer's tally to its figures, its flags and advice.
#pragma once

#include <attnquant/compare.h>

#include "compare/tally.h"
#include "quant/footprint.h"

namespace attnquant::detail {

/// Of its largest input, or for keys and values at `context` if there is one.
/// Empty if it had no input.
Footprint footprint_of(
    const State& state, const Tally& tally, std::optional<int64_t> context);

/// For an enabled quantizer.
QuantizerError diagnose(
    const State& state,
    const Site& site,
    const Tally& tally,
    std::optional<int64_t> context);

} // namespace attnquant::detail
