// The two ways in which a run chooses its first units.

#ifndef ATTNQUANT_DRIVER_SELECT_H
#define ATTNQUANT_DRIVER_SELECT_H

#include "Driver/Units.h"

namespace attnquant::driver {

/// Every source of the database, or of attnquant_rewrite's mirror.
void selectListed(const Session &Run, UnitSet &Units);

/// The files of the command line, and what bears on them.
llvm::Error selectNamed(const Session &Run, UnitSet &Units);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_SELECT_H
