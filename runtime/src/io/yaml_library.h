// All that the runtime asks of yaml-cpp. The wheel has it prebuilt, for both of
// libstdc++'s ABIs, so no std::string may appear here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace attnquant::detail::yaml {

struct Event {
  enum Kind { kDocument, kNull, kScalar, kAlias, kList, kMap, kEnd, kError };

  Kind kind;
  int64_t line = 0;
  /// What it is called in aliases, or what an alias refers to. 0 for none.
  size_t anchor = 0;
  /// A scalar, or the message of an error.
  std::string_view text = {};
};

class Listener {
 public:
  virtual ~Listener() = default;
  virtual void take(const Event& event) = 0;
};

/// Ends after the first error.
void read(std::string_view text, Listener& listener);

/// Writes four characters for every three bytes, or part of three.
void encode_base64(std::span<const uint8_t> bytes, char* text);

} // namespace attnquant::detail::yaml
