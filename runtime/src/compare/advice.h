// The change to a recipe that would lower one quantizer's error.
#pragma once

#include <attnquant/compare.h>

#include "measure/tally.h"

namespace attnquant::detail {

/// A sentence that ends in the whole new `cfg`, if that changes. Empty if the
/// recipe copes with what `error` flags.
std::string advise(
    const State& state,
    const Site& site,
    const Tally& tally,
    const QuantizerError& error);

} // namespace attnquant::detail
