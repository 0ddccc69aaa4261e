#pragma once

#include <attnquant/api.h>
#include <attnquant/model.h>

#include <string>

namespace attnquant {

/// A table with a line for each quantizer: its format, granularity, calibrator
/// and amax, and the rule that set it, with the rule's note.
ATTNQUANT_API std::string summary(ModelRef model);

} // namespace attnquant
