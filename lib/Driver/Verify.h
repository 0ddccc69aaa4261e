// Keeps edits that do not compile from being written.

#ifndef ATTNQUANT_DRIVER_VERIFY_H
#define ATTNQUANT_DRIVER_VERIFY_H

#include "Driver/Units.h"
#include "Parse/Cache.h"
#include "Plan/Plan.h"

namespace attnquant::driver {

/// Parses the draft's result in each unit that it affects, and refuses classes
/// until what is left has passed in all. Says which units could not tell.
std::vector<Finding> verify(const Session &Run, UnitSet &Units, Cache &Headers,
                            const Program &Code, Rewrite &Draft);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_VERIFY_H
