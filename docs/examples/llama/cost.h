#pragma once

#include <nlohmann/json.hpp>

#include "config.h"
#include "evaluate.h"

namespace llama {

/// Decodes the last few of the job's `cache_tokens`, after random keys and
/// values in place of a prefill. Returns the `cache_bytes`, the `seconds` of
/// each step, and the process's `peak_bytes` during this call, or 0 if unknown.
nlohmann::json measure_cost(
    const Decoder& decoder, const Config& config, const examples::Job& job);

} // namespace llama
