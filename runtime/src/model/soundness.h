// Settings that are valid alone, but would break the model or mislead where
// their quantizer stands. `states` follows the order of `members`.
#pragma once

#include "model/collection.h"

#include <vector>

namespace attnquant::detail {

/// Fails for exact tokens where a token's position is unknown. It is known
/// at the cache only to packed tensors, so `can_pack` is asked if any enabled
/// quantizer would give them.
void check_exact_tokens(
    const std::vector<Member>& members,
    const std::vector<State>& states,
    bool (*can_pack)());

/// At the cache, a statistic across tokens covers only the new ones.
void warn_of_statistics_across_new_tokens(
    const std::vector<Member>& members, const std::vector<State>& states);

} // namespace attnquant::detail
