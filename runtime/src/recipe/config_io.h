// A Config as the `cfg` of a recipe file. State files use the same keys.
#pragma once

#include <attnquant/config.h>

#include "io/document.h"

#include <string>

namespace attnquant::detail {

/// The result is valid. An `enable` key is left to the caller.
Config read_config(const Node& node);

// One line each, without the defaults. `read_config` gives `cfg` back.
std::string to_json(const Config& cfg);
std::string to_yaml(const Config& cfg);

} // namespace attnquant::detail
