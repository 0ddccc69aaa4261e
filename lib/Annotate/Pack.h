// What --pack needs beyond the wraps at the cache.

#ifndef ATTNQUANT_ANNOTATE_PACK_H
#define ATTNQUANT_ANNOTATE_PACK_H

#include "Annotate/Annotator.h"
#include "Match/Cache.h"

namespace attnquant {

/// Marks the buffers among Written as packable, since only a tensor that has
/// been told so can turn into codes under all its views.
void addBuffers(const Subject &S, const ValueSet &Written,
                const ValueList &Operands, Proposal &P);

/// The remark for a cache that stays in floats under --pack.
Finding describeUnpacked(Place Where, const std::string &Why);

/// Whether two sites lie in overloads of one method that make their keys with
/// the same layers, so that a step runs one or the other.
bool areAlternatives(const Subject &S, const Match &A, const Match &B);

/// Under --pack, lets such sites share a set of quantizers. Otherwise remarks
/// on those of them that have a cache.
void joinOverloads(Subject &S, const llvm::DenseSet<const Proposal *> &Cached);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_PACK_H
