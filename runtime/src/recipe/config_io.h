// A Config as the `cfg` of a recipe file. State files use the same keys.
#pragma once

#include <attnquant/config.h>

#include "io/document.h"
#include "io/json.h"

#include <string>

namespace attnquant::detail {

/// The result is valid. An `enable` key is left to the caller.
Config read_config(const Node& node);

/// The options of an MSE search, from a map that also names the method.
Calibrator read_mse_search(const Node& node);

/// Without the defaults. `read_config` gives `cfg` back.
Json to_json(const Config& cfg);
/// The same, on one line.
std::string to_yaml(const Config& cfg);

} // namespace attnquant::detail
