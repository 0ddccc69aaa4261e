// Every annotator that --ops can choose.

#ifndef ATTNQUANT_ANNOTATE_REGISTRY_H
#define ATTNQUANT_ANNOTATE_REGISTRY_H

#include "Annotate/Annotator.h"

namespace attnquant {

void annotateAttention(Subject &S);
void annotateAttentionIo(Subject &S);
void annotateLinear(Subject &S);
void annotateConvolution(Subject &S);

/// In the order in which they run.
llvm::ArrayRef<Annotator> allAnnotators();

/// Those named, and those that they need.
std::vector<const Annotator *>
chooseAnnotators(llvm::ArrayRef<std::string> Names);
OpSet wantedOps(llvm::ArrayRef<std::string> Names);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_REGISTRY_H
