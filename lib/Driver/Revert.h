// Gathers the texts for --revert, which parses nothing.

#ifndef ATTNQUANT_DRIVER_REVERT_H
#define ATTNQUANT_DRIVER_REVERT_H

#include "Base/PlanOptions.h"
#include "Driver/Units.h"

namespace attnquant::driver {

/// For the files that were named, and those of the selected and wanted units.
Plan revert(const Session &Run, UnitSet &Units, const PlanOptions &Rules);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_REVERT_H
