#pragma once

#include <attnquant/api.h>
#include <attnquant/model.h>

#include <string>

namespace attnquant {

/// A table with a line for each quantizer: its format, granularity, calibrator
/// and amax, and the rule that set it, with the rule's note. Placements and
/// shared scales get a column where the model has any.
ATTNQUANT_API std::string summary(ModelRef model);

} // namespace attnquant
