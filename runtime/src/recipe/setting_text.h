// A quantizer's setting in a few words, for tables.
#pragma once

#include <attnquant/recipe.h>

#include <string>

namespace attnquant::detail {

/// Such as "int4, fp16 scale, bias, rotated and back".
std::string format_of(const Setting& setting);

/// Such as "tensor" or "block 32, last 16 exact".
std::string granularity_of(const Config& cfg);

} // namespace attnquant::detail
