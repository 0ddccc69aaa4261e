#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace attnquant::detail {

/// Fails for a file of more than `max_bytes`.
std::string read_file(const std::filesystem::path& path, size_t max_bytes);

/// Replaces the file in one step, so a failure leaves the old one.
void write_file(const std::filesystem::path& path, std::string_view bytes);

} // namespace attnquant::detail
