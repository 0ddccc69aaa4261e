// From a quantizer's tally to its figures, its flags and advice.
#pragma once

#include <attnquant/compare.h>

#include "compare/tally.h"
#include "quant/footprint.h"

namespace attnquant::detail {

/// Of its largest input. Empty if it had none.
Footprint footprint_of(const State& state, const Tally& tally);

/// For an enabled quantizer.
QuantizerError diagnose(
    const State& state, const Site& site, const Tally& tally);

} // namespace attnquant::detail
