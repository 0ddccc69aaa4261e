// --kv-at: moves the wraps of k and v to where new tokens enter the cache, or
// mentions that they could go there.

#ifndef ATTNQUANT_ANNOTATE_KVCACHE_H
#define ATTNQUANT_ANNOTATE_KVCACHE_H

#include "Annotate/Annotator.h"

namespace attnquant {

/// For sites that so far wrap q, k and v at the products.
void placeKeysAndValues(Subject &S, const Placer &AtProducts);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_KVCACHE_H
