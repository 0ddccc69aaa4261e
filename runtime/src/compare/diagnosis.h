// From a quantizer's tally to its figures and flags.
#pragma once

#include <attnquant/compare.h>

#include "measure/tally.h"

namespace attnquant::detail {

/// For an enabled quantizer. The advice is left empty.
QuantizerError diagnose(const State& state, const Tally& tally);

} // namespace attnquant::detail
