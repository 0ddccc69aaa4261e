#include "io/safetensors.h"

#include "base/error.h"
#include "io/document.h"
#include "io/json.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

namespace attnquant::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kMaxRank = 16;

struct Entry {
  const Node* node;
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

Entry read_entry(const Node& node) {
  const std::vector<Node>& offsets = node.at("data_offsets").items();
  if (offsets.size() != 2) {
    node.reject(formatted("'{}' needs two data offsets", node.key));
  }
  if (const std::string& dtype = node.at("dtype").text(); dtype != "F32") {
    node.reject(formatted("'{}' is {}, not F32", node.key, dtype));
  }
  Entry entry{
      &node,
      read_shape(node.at("shape")),
      offsets[0].integer(),
      offsets[1].integer()};
  const int64_t bytes = std::accumulate(
      entry.shape.begin(),
      entry.shape.end(),
      int64_t{sizeof(float)},
      std::multiplies());
  if (entry.begin < 0 || entry.end < entry.begin ||
      entry.end - entry.begin != bytes) {
    node.reject(
        formatted("the offsets of '{}' do not fit its shape", node.key));
  }
  return entry;
}

} // namespace

std::vector<int64_t> read_shape(const Node& node) {
  std::vector<int64_t> shape;
  int64_t room = kMaxSafetensorsBytes / sizeof(float);
  for (const Node& item : node.items()) {
    const int64_t size = shape.emplace_back(item.integer());
    if (size < 0 || size > room || shape.size() > kMaxRank) {
      node.reject("a shape is negative or too large");
    }
    room /= std::max<int64_t>(size, 1);
  }
  return shape;
}

Safetensors parse_safetensors(
    std::string_view bytes, const std::string& source) {
  uint64_t length = 0;
  if (bytes.size() < kLengthBytes) {
    fail("{}: truncated, or not a safetensors file", source);
  }
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    fail(
        "{}: not a safetensors file, or its header is past the limit of {} MiB",
        source,
        kMaxHeaderBytes >> 20);
  }
  if (length > bytes.size() - kLengthBytes) {
    fail("{}: truncated inside its header", source);
  }
  const Node header =
      parse_json(bytes.substr(kLengthBytes, length), source, kMaxHeaderValues);
  const std::string_view data = bytes.substr(kLengthBytes + length);

  Safetensors file;
  std::vector<Entry> entries;
  for (const Node& node : header.entries()) {
    if (node.key != "__metadata__") {
      entries.push_back(read_entry(node));
    } else if (!node.is_null()) {
      for (const Node& item : node.entries()) {
        file.metadata[item.key] = item.text();
      }
    }
  }

  std::ranges::sort(
      entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  size_t position = 0;
  for (Entry& entry : entries) {
    const std::string& name = entry.node->key;
    if (static_cast<size_t>(entry.begin) != position) {
      fail("{}: the offsets of '{}' overlap or leave a gap", source, name);
    }
    position = entry.end;
    if (position > data.size()) {
      fail("{}: truncated: '{}' ends after the file", source, name);
    }
    Array& array = file.tensors[name];
    array.shape = std::move(entry.shape);
    array.values.resize((entry.end - entry.begin) / sizeof(float));
    std::copy(
        data.begin() + entry.begin,
        data.begin() + entry.end,
        reinterpret_cast<char*>(array.values.data()));
  }
  if (position != data.size()) {
    fail("{}: {} bytes belong to no tensor", source, data.size() - position);
  }
  return file;
}

std::string serialize(const Safetensors& file) {
  Json::Map entries{
      {"__metadata__", Json::Map(file.metadata.begin(), file.metadata.end())}};
  std::string data;
  for (const auto& [name, array] : file.tensors) {
    const size_t begin = data.size();
    data.append(
        reinterpret_cast<const char*>(array.values.data()),
        array.values.size() * sizeof(float));
    entries.emplace_back(
        name,
        Json::Map{
            {"dtype", "F32"},
            {"shape", array.shape},
            {"data_offsets", std::vector{begin, data.size()}}});
  }
  std::string header = Json(std::move(entries)).dump();
  // Readers map the data in place, so it is aligned.
  header.append(-header.size() % kLengthBytes, ' ');
  if (header.size() > kMaxHeaderBytes ||
      kLengthBytes + header.size() + data.size() > kMaxSafetensorsBytes) {
    fail(
        "the file would be past the limit of {} MiB, or its header past {} MiB",
        kMaxSafetensorsBytes >> 20,
        kMaxHeaderBytes >> 20);
  }
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) +
         header + data;
}

} // namespace attnquant::detail
