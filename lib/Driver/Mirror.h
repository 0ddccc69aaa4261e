// --output-dir: rewritten copies that include each other, and no original.

#ifndef ATTNQUANT_DRIVER_MIRROR_H
#define ATTNQUANT_DRIVER_MIRROR_H

#include "Driver/Analyze.h"

namespace attnquant::driver {

/// Fails, with nothing written, if an object would still see the original of a
/// rewritten file: one class with two layouts corrupts memory.
llvm::Error writeMirror(const Session &Run, const Analysis &Found);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_MIRROR_H
