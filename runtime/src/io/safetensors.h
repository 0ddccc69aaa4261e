// The safetensors format, for float32 tensors.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace attnquant::detail {

inline constexpr size_t kMaxSafetensorsBytes = size_t{256} << 20;
inline constexpr size_t kMaxHeaderBytes = size_t{16} << 20;
inline constexpr size_t kMaxHeaderValues = 1'000'000;

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

struct Safetensors {
  std::map<std::string, std::string> metadata;
  std::map<std::string, Array> tensors;
};

struct Node;

/// Reads a list of sizes whose product is at most the size of a file.
std::vector<int64_t> read_shape(const Node& node);

/// `source` names the file in errors.
Safetensors parse_safetensors(
    std::string_view bytes, const std::string& source);

/// Fails for a file that `parse_safetensors` would refuse for its size.
std::string serialize(const Safetensors& file);

} // namespace attnquant::detail
