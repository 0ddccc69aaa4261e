// From a quantizer's tally to its figures and flags.
#pragma once

#include <attnquant/compare.h>

#include "measure/tally.h"

namespace attnquant::detail {

/// For an enabled quantizer. The advice is left empty.
QuantizerError diagnose(
    const State& state,
    const Site& site,
    const Tally& tally,
    std::optional<int64_t> context);

} // namespace attnquant::detail
