#include "model/cache_watch.h"

#include "model/transaction.h"
#include "scheme/groups.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

/// Some channels of some of the first `tokens`, in the first head of the first
/// sequences. With a `shift`, the tokens that many places earlier.
at::Tensor fingerprints(
    const at::Tensor& input, int64_t tokens, int64_t shift) {
  constexpr int64_t kSequences = 16;
  constexpr int64_t kTokens = 16;
  constexpr int64_t kChannels = 8;
  at::Tensor x = input.dim() > 2 ? input.detach().slice(0, 0, kSequences)
                                 : input.detach().unsqueeze(0);
  while (x.dim() > 3) {
    x = x.select(1, 0);
  }
  // The first token is often the same in all sequences.
  const at::Tensor positions =
      at::linspace(tokens > 1 ? 1 : 0, tokens - 1, kTokens)
          .round()
          .to(at::kLong) -
      shift;
  return x.slice(2, 0, kChannels)
      .index_select(1, positions.to(x.device()))
      .to(at::kCPU, at::kFloat)
      .flatten(1);
}

/// Whether the first sequence of `later` is among the `earlier`. A beam search
/// reorders them, and keys that are computed anew differ in their last bits.
bool goes_on_from(const at::Tensor& earlier, const at::Tensor& later) {
  constexpr double kTolerance = 0.05;
  constexpr double kShare = 0.9;
  if (earlier.size(1) != later.size(1)) {
    return false;
  }
  const at::Tensor is_close =
      (earlier - later[0]).abs() <= kTolerance * later[0].abs().nanmedian();
  return is_close.to(at::kFloat).mean(1).max().item<double>() > kShare;
}

} // namespace

void CacheWatch::start_run() {
  for (History& history : histories_) {
    history.inputs.clear();
  }
}

void CacheWatch::note(const ProbedCall& call) {
  const at::Tensor& x = call.input;
  const std::lock_guard lock(mutex_);
  auto& [grows, calls, inputs] = histories_[call.member];
  ++calls;
  if (!call.quantizer.site().is_key_or_value() || x.dim() < 2) {
    return;
  }
  const int64_t tokens = x.size(kTokenAxis);
  if (call.cached) {
    grows |= call.cached->held > tokens;
    return;
  }
  if (grows) {
    return;
  }
  // An encoder's inputs differ in length too, but none goes on from another.
  const auto [entry, is_new] = inputs.try_emplace(tokens);
  if (!is_new) {
    // A window that is full moves on.
    grows =
        tokens > 1 && goes_on_from(entry->second, fingerprints(x, tokens, 1));
    return;
  }
  entry->second = fingerprints(x, tokens, 0);
  if (entry != inputs.begin()) {
    const auto& [fewer, shorter] = *std::prev(entry);
    grows = goes_on_from(shorter, fingerprints(x, fewer, 0));
  }
}

bool CacheWatch::grows(size_t member) {
  const std::lock_guard lock(mutex_);
  return histories_[member].grows;
}

bool CacheWatch::saw_decoding() const {
  return std::ranges::any_of(histories_, &History::grows);
}

bool CacheWatch::uses_keys_once(const Member& member) const {
  const std::optional<size_t> q = member.sibling(Role::kQuery);
  const std::optional<size_t> k = member.sibling(Role::kKey);
  return q && k && !histories_[*k].grows && histories_[*k].calls > 0 &&
         histories_[*k].calls == histories_[*q].calls;
}

std::vector<Member> CacheWatch::mark(std::vector<Member> members) const {
  const bool decodes = saw_decoding();
  for (size_t i = 0; i < members.size(); ++i) {
    // A class that serves the decoder too puts an encoder's quantizers at a
    // cache that it never has.
    members[i].target.is_cached &= !(decodes && uses_keys_once(members[i]));
    members[i].target.is_cached |=
        histories_[i].grows || members[i].quantizer->has_kv_cache();
  }
  link_sites(members);
  return members;
}

std::vector<size_t> cache_members(
    const std::vector<Member>& marked, const std::vector<size_t>& indices) {
  std::vector<size_t> cached = indices;
  std::erase_if(cached, [&](size_t i) { return !marked[i].target.is_cached; });
  return cached.empty() ? indices : cached;
}

std::vector<Member> find_caches(
    ModelRef model, const std::function<void()>& loop) {
  for (;;) {
    const std::vector<Member> members = require_members(model);
    const Transaction undone(members);
    for (const Member& member : members) {
      member.quantizer->set_state(State(member.target.name, {}, {}));
    }
    CacheWatch watch(members.size());
    const AttachedProbe attached(members, watch);
    loop();
    // The quantizers of a new scope were not listened to.
    if (!has_new_scopes(members)) {
      return watch.mark(members);
    }
  }
}

} // namespace attnquant::detail
