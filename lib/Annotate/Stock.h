// The part of --ops attention that wraps the calls of LibTorch's own attention.

#ifndef ATTNQUANT_ANNOTATE_STOCK_H
#define ATTNQUANT_ANNOTATE_STOCK_H

#include "Annotate/Annotator.h"

namespace attnquant {

void annotateStock(Subject &S);

/// A site for a stock module or its call.
Site describeStock(const Function &In, const Node &At);
Finding refuseStock(Place Where, const std::string &Why);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_STOCK_H
