#include "base/error.h"

#include <c10/util/Exception.h>

#include <cstdio>
#include <cstdlib>

namespace attnquant::detail {

void throw_error(std::string message) {
  throw c10::Error(std::move(message));
}

void warn(const std::string& message) {
  TORCH_WARN("attnquant: ", message);
}

void tell(const std::string& message) {
  std::fprintf(stderr, "attnquant: %s\n", message.c_str());
}

void stop_program(const std::string& cause) {
  tell("error: " + cause);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

void rethrow_at(const std::string& place, std::string_view suffix) {
  try {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    throw; // Callers catch this one by type, to try a smaller batch.
  } catch (const c10::Error& error) {
    fail("{}: {}{}", place, error.msg(), suffix);
  }
}

} // namespace attnquant::detail
