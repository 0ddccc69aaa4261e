// Comes before Highway's headers.
#pragma once

// The loops keep vectors in arrays, which scalable ones do not allow, and need
// at least 128 bits.
#define HWY_BROKEN_EMU128 0
#define ATTNQUANT_UNUSED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | \
   HWY_SCALAR)
