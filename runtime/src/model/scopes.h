// Inside a Scope, each quantizer has a stand-in, which is made at its first
// use.
#pragma once

#include "model/site.h"

#include <atomic>
#include <string>

namespace attnquant::detail {

struct State;

/// What the quantizers of one site are in a scope that is met after they were
/// configured.
class ScopePlan {
 public:
  virtual ~ScopePlan() = default;
  virtual State state_in(const std::string& scope, Role role) const = 0;
};

/// Whether the program's code has a Scope anywhere. It is set before `main`.
inline std::atomic<bool> program_has_scopes = false;

const std::string* scope_of_thread();

/// Null outside any.
inline const std::string* current_scope() {
  return program_has_scopes.load(std::memory_order_relaxed) ? scope_of_thread()
                                                            : nullptr;
}

inline std::string scoped_name(
    const std::string& scope, const std::string& name) {
  return scope + "." + name;
}

/// Undoes that. `scope` may be empty.
inline std::string unscoped_name(
    const std::string& scope, const std::string& name) {
  return scope.empty() ? name : name.substr(scope.size() + 1);
}

} // namespace attnquant::detail
