// Any bytes give tensors or a c10::Error, and what was read can be written.
#include "io/safetensors.h"

#include <c10/util/Exception.h>

#include <cstdlib>

namespace {

using namespace attnquant::detail;

void check(std::string_view bytes) {
  Safetensors file;
  try {
    file = parse_safetensors(bytes, "input");
  } catch (const c10::Error&) {
    return;
  }
  const std::string written = serialize(file);
  if (serialize(parse_safetensors(written, "output")) != written) {
    std::abort();
  }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  check(bytes);
  // A mutation seldom keeps the length right, so the first line is also tried
  // as the header.
  const uint64_t length = bytes.find('\n') + 1;
  check(std::string(reinterpret_cast<const char*>(&length), 8) + bytes);
  return 0;
}
