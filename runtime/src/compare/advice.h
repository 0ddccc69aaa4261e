// The change to a recipe that would lower one quantizer's error.
#pragma once

#include <attnquant/compare.h>

#include "compare/findings.h"
#include "measure/tally.h"

namespace attnquant::detail {

/// Empty if the recipe copes with what `error` flags.
Advice advise(
    const State& state,
    const Site& site,
    const Tally& tally,
    const QuantizerError& error);

} // namespace attnquant::detail
