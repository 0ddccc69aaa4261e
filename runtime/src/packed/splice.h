// Makes one line of the tokens of several.
#pragma once

#include "packed/encode.h"

namespace attnquant::detail::packed {

struct Part {
  Span span;
  /// That of its floats. New tokens may be copied behind those before them.
  Age age;
};

/// Floats are encoded, in the format of the new tokens or else of the others.
/// Without `arrive`, the tokens only change places, and keep their values.
/// The time depends on the number of pieces, and not of tokens.
Span splice(c10::ArrayRef<Part> parts, bool arrive = true);

/// Puts new tokens in the place of those from `position` on.
void overwrite(Span& plane, int64_t position, const Span& arriving);

} // namespace attnquant::detail::packed
