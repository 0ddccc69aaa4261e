#include "model/scopes.h"

#include <attnquant/model.h>

#include "model/transaction.h"

namespace attnquant {
namespace detail {
namespace {

constexpr size_t kMaxScopeLength = 256;
constexpr size_t kMaxScopes = 4096;

struct OpenScope {
  const Scope* owner;
  std::string prefix;
};

thread_local std::vector<OpenScope> open_scopes;
thread_local std::string joined_scopes;

void join_scopes() {
  joined_scopes.clear();
  for (const OpenScope& scope : open_scopes) {
    joined_scopes += (joined_scopes.empty() ? "" : ".") + scope.prefix;
  }
}

} // namespace

bool ScopeAnnouncer::make() {
  return program_has_scopes = true;
}

const std::string* scope_of_thread() {
  return joined_scopes.empty() ? nullptr : &joined_scopes;
}

std::shared_ptr<Quantizer> Quantizer::in_scope(const std::string& scope) {
  if (!scope_.empty()) {
    return shared();
  }
  prepare();
  const std::lock_guard lock(scopes_mutex_);
  const auto found = scoped_.find(scope);
  const bool is_new = found == scoped_.end();
  if (!is_new && (!found->second->state_.is_derived ||
                  found->second->state_.plan == state_.plan)) {
    return found->second;
  }
  if (is_new && scoped_.size() == kMaxScopes) {
    fail(
        "{} has met {} scopes, and '{}' is one too many. A Scope is for a "
        "layer, not for a step or a request",
        path(),
        kMaxScopes,
        scope);
  }
  State state =
      state_.plan ? state_.plan->state_in(scope, site_.role) : State();
  state.plan = state_.plan;
  state.is_derived = true;
  state.keys = state_.keys;

  std::shared_ptr<Quantizer>& scoped = scoped_[scope];
  if (is_new) {
    scoped = std::make_shared<Quantizer>(owner_class_, member_name_, site_);
    scoped->scope_ = scope;
    scoped->device_ = device_;
  }
  install(*scoped, std::move(state));
  if (is_new && care() == Care::kKept) {
    scoped->set_care(Care::kKept);
    process_steward->adopt_scoped(*scoped, scoped_.size() == 1);
  }
  return scoped;
}

std::vector<std::string> Quantizer::scopes() const {
  const std::lock_guard lock(scopes_mutex_);
  std::vector<std::string> names;
  names.reserve(scoped_.size());
  for (const auto& entry : scoped_) {
    names.push_back(entry.first);
  }
  return names;
}

void Quantizer::require_scope_calibrated() const {
  if (state_.setting.enable) {
    return;
  }
  if (state_.setting.note == kLateScopeNote) {
    fail(
        "{} needs statistics, but calibration never met the scope '{}'. "
        "Calibrate through every scope, or disable this one with a rule",
        path(),
        scope_);
  }
  if (state_.setting.note == kOnlyInScopesNote &&
      !has_warned_of_scopes_.exchange(true)) {
    warn(formatted(
        "{} was calibrated only inside scopes, so a call outside any stays in "
        "float",
        path()));
  }
}

} // namespace detail

void Scope::open(std::string_view prefix) {
  using namespace detail;
  if (prefix.empty() || prefix.size() > kMaxScopeLength) {
    fail("a Scope needs a prefix of 1 to {} characters", kMaxScopeLength);
  }
  open_scopes.push_back({this, std::string(prefix)});
  join_scopes();
}

Scope::~Scope() {
  std::erase_if(detail::open_scopes, [this](const auto& scope) {
    return scope.owner == this;
  });
  detail::join_scopes();
}

} // namespace attnquant
