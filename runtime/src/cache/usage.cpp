#include <attnquant/kv_cache.h>

#include "base/format.h"
#include "base/text_table.h"
#include "model/collection.h"

#include <fmt/ranges.h>

#include <ostream>

namespace attnquant {

CacheUsage cache_usage(ModelRef model) {
  using namespace detail;
  CacheUsage usage;
  std::vector<TableRow> rows;
  const auto add_row = [&](const std::string& name,
                           int64_t bytes,
                           int64_t float_bytes,
                           int64_t fused,
                           const std::string& decoded) {
    rows.push_back(
        {name,
         std::to_string(bytes),
         std::to_string(float_bytes),
         float_bytes > 0 ? formatted(
                               "{:.3f}",
                               static_cast<double>(bytes) /
                                   static_cast<double>(float_bytes))
                         : "-",
         std::to_string(fused),
         decoded});
  };
  for (const Member& member : ModelAccess::members(model)) {
    CacheTally& tally = member.quantizer->cache_tally();
    const std::lock_guard lock(tally.mutex);
    const int64_t bytes = tally.bytes;
    const int64_t float_bytes = tally.float_bytes;
    std::vector<std::string> decoded;
    for (const auto& [operation, calls] : tally.decoded) {
      decoded.push_back(formatted("{} {}", calls.all, operation));
      usage.decoded_calls += calls.first;
    }
    usage.bytes += bytes;
    usage.float_bytes += float_bytes;
    usage.fused_calls += tally.fused.first;
    if (bytes > 0 || tally.fused.all > 0 || !decoded.empty()) {
      add_row(
          member.target.name,
          bytes,
          float_bytes,
          tally.fused.all,
          decoded.empty() ? "0" : formatted("{}", fmt::join(decoded, ", ")));
    }
  }
  add_row(
      "all",
      usage.bytes,
      usage.float_bytes,
      usage.fused_calls,
      std::to_string(usage.decoded_calls));
  usage.table_ = text_table(
      {{"quantizer"},
       {"bytes", Column::kRight},
       {"as floats", Column::kRight},
       {"share", Column::kRight},
       {"fused calls", Column::kRight},
       {"decoded calls"}},
      std::move(rows));
  return usage;
}

std::ostream& operator<<(std::ostream& stream, const CacheUsage& usage) {
  return stream << usage.table_;
}

} // namespace attnquant
