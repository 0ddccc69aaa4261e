// Quantizers that depend on others: an int32 bias, and shared scales. In each
// function, `states` follows the order of `members`.
#pragma once

#include "model/collection.h"

#include <map>
#include <string>
#include <vector>

namespace attnquant::detail {

/// Fails if a link cannot hold with these settings.
void check_links(
    const std::vector<Member>& members, const std::vector<State>& states);

/// The enabled quantizers of each shared scale.
std::map<std::string, std::vector<size_t>> scale_groups(
    const std::vector<State>& states);

/// Gives the quantizers of each shared scale a range that covers them all.
void unite_ranges(std::vector<State>& states);

} // namespace attnquant::detail
