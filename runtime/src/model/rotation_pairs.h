// A quantizer that leaves its output rotated needs a partner that cancels that.
// In each function, `states` follows the order of `members`.
#pragma once

#include "model/collection.h"

#include <optional>
#include <string>
#include <vector>

namespace attnquant::detail {

/// Where only one of two partners has a block size, gives it to the other.
void share_rotation_sizes(
    const std::vector<Member>& members, std::vector<State>& states);

/// Packed tensors read back in the model's own basis. So where one of two
/// partners gives them, each undoes its own rotation, which rounds alike.
void close_packed_rotations(
    const std::vector<Member>& members, std::vector<State>& states);

/// Describes the first rotation that surely changes what the model computes.
/// Warns of those before it that may.
std::optional<std::string> find_uncancelled_rotation(
    const std::vector<Member>& members, const std::vector<State>& states);

} // namespace attnquant::detail
