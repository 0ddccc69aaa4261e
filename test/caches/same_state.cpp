#include "same_state.h"

#include <attnquant/state.h>

#include <c10/util/tempfile.h>
#include <torch/torch.h>
#include <nlohmann/json.hpp>

#include <cstring>
#include <filesystem>
#include <fstream>

namespace {

/// A saved state, whose tensors can be changed in place.
class StateFile {
 public:
  explicit StateFile(attnquant::ModelRef model) {
    attnquant::save_state(model, file_.name);
    std::ifstream stream(file_.name, std::ios::binary);
    stream.read(reinterpret_cast<char*>(&header_size_), sizeof header_size_);
    std::string header(header_size_, ' ');
    stream.read(header.data(), std::ssize(header));
    entries_ = nlohmann::json::parse(header);
    entries_.erase("__metadata__");
    const auto bytes = std::filesystem::file_size(file_.name) - data_offset();
    data_ = torch::empty(bytes / sizeof(float));
    stream.read(static_cast<char*>(data_.data_ptr()), data_.nbytes());
  }

  /// Each as rows of its last axis.
  std::map<std::string, torch::Tensor> tables() const {
    std::map<std::string, torch::Tensor> tables;
    for (const auto& [name, entry] : entries_.items()) {
      const int64_t begin = entry["data_offsets"][0];
      const int64_t end = entry["data_offsets"][1];
      const auto& shape = entry["shape"];
      tables[name] =
          data_.slice(0, begin / sizeof(float), end / sizeof(float))
              .view({-1, shape.empty() ? 1 : shape.back().get<int64_t>()});
    }
    return tables;
  }

  void load_into(attnquant::ModelRef model) const {
    std::fstream(file_.name, std::ios::binary | std::ios::in | std::ios::out)
        .seekp(data_offset())
        .write(static_cast<const char*>(data_.data_ptr()), data_.nbytes());
    attnquant::load_state(model, file_.name);
  }

 private:
  size_t data_offset() const {
    return sizeof header_size_ + header_size_;
  }

  c10::TempFile file_ = c10::make_tempfile();
  uint64_t header_size_ = 0;
  nlohmann::json entries_;
  torch::Tensor data_;
};

} // namespace

void copy_statistics(
    attnquant::ModelRef at_cache,
    attnquant::ModelRef at_product,
    const Between& between) {
  const StateFile source(at_cache);
  const auto sources = source.tables();
  const StateFile file(at_product);
  for (const auto& [name, table] : file.tables()) {
    // Overloads have a set each at the product, and share one at the cache.
    std::string shared = name;
    if (const size_t at = name.find("site2_"); at != std::string::npos) {
      shared.erase(at, std::strlen("site2_"));
    }
    torch::Tensor rows = sources.at(shared);
    // A product that folds its heads into the batch has one row for all.
    if (table.size(0) == 1) {
      rows = rows.copy_(rows[0].clone()).slice(0, 0, 1);
    }
    TORCH_CHECK(
        table.size(0) % rows.size(0) == 0 && table.size(1) == rows.size(1),
        c10::str(name, " is ", rows.sizes(), " at the cache, but "),
        c10::str(table.sizes(), " at the product"));
    const int64_t copies = table.size(0) / rows.size(0);
    rows = between.tiles_heads ? rows.repeat({copies, 1})
                               : rows.repeat_interleave(copies, 0);
    // The balance is a ratio between channels, which no factor changes.
    const bool grows_with_keys =
        name.find("k_bmm_quantizer") != std::string::npos &&
        !name.ends_with("_balance");
    table.copy_(grows_with_keys ? rows * between.key_factor : rows);
  }
  source.load_into(at_cache);
  file.load_into(at_product);
}
