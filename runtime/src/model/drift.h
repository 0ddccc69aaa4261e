// A later release of the tool may wrap a site that an earlier one missed, or
// leave a look-alike alone. Such drift must not stop a project, but a file of
// another model must. The tool edits classes, so drift reaches every instance
// of a class alike, and that tells the two apart.
#pragma once

#include "model/collection.h"

#include <string>
#include <vector>

namespace attnquant::detail {

/// How much of a class must be unknown, in all of its instances.
enum class Extent {
  kQuantizer,
  kSite,
};

/// Whether the project may have gained all the `unknown` members. Both lists
/// hold indices of `members`. False if nothing is `known`.
bool may_be_gained(
    const std::vector<Member>& members,
    const std::vector<size_t>& known,
    const std::vector<size_t>& unknown,
    Extent extent);

/// Whether `name`, which is no member's, may have been a quantizer of `model`.
bool may_be_lost(
    ModelRef model,
    const std::vector<Member>& members,
    const std::string& name);

} // namespace attnquant::detail
