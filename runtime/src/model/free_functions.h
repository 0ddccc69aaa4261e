// The quantizers that ATTNQUANT_STATIC has declared. They live as long as the
// process.
#pragma once

#include "model/collection.h"

namespace attnquant::detail {

/// Makes it, unless another unit or instantiation of the function has.
std::shared_ptr<Quantizer> free_quantizer(
    const Owner& function, const std::string& name, Site site);

/// In an order that does not depend on that of static initialization.
std::vector<Member> free_members();

} // namespace attnquant::detail
