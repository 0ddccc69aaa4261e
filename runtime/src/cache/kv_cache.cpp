#include <attnquant/kv_cache.h>

#include "backend/aten/arithmetic.h"
#include "base/error.h"
#include "cache/attention.h"
#include "cache/history.h"
#include "model/token_mask.h"
#include "quant/fake_quant.h"

#include <fmt/ranges.h>

#include <cmath>

namespace attnquant {
namespace detail {
namespace {

constexpr int64_t kMaxTokens = int64_t{1} << 30;

void require_tokens(int64_t tokens, int64_t least, const char* what) {
  if (tokens < least || tokens > kMaxTokens) {
    fail(
        "{} must be from {} to {} tokens, not {}",
        what,
        least,
        kMaxTokens,
        tokens);
  }
}

void require_heads(const at::Tensor& x, const char* name) {
  if (!x.defined()) {
    fail("{} is undefined", name);
  }
  if (x.dim() != 4 || x.size(0) == 0 || x.size(1) == 0 || x.size(3) == 0 ||
      !x.is_floating_point() || x.element_size() < 2) {
    fail(
        "{} must be floats of 16 bits or more in [batch, head, token, "
        "channel], but is {} in [{}]",
        name,
        c10::toString(x.scalar_type()),
        fmt::join(x.sizes(), ", "));
  }
}

at::Tensor expanded_mask(
    const at::Tensor& mask, const at::Tensor& q, int64_t tokens) {
  if (!mask.defined()) {
    return mask;
  }
  const std::array<int64_t, 4> scores{q.size(0), q.size(1), q.size(2), tokens};
  if (!at::is_expandable_to(mask.sizes(), scores)) {
    fail(
        "a mask of [{}] does not broadcast to the scores, which are [{}]",
        fmt::join(mask.sizes(), ", "),
        fmt::join(scores, ", "));
  }
  if ((mask.scalar_type() != at::kBool && !mask.is_floating_point()) ||
      mask.device() != q.device()) {
    fail(
        "the mask must be boolean or floats on {}, but is {} on {}",
        q.device().str(),
        c10::toString(mask.scalar_type()),
        mask.device().str());
  }
  return mask.expand(scores);
}

/// Runs `action` on a history, and names its quantizer in any error.
template <typename Action>
decltype(auto) on(History& history, const Action& action) {
  return at_place(history.quantizer().path(), [&] { return action(history); });
}

/// A call that read the codes of some histories. Without `decoder`, directly.
void count_call(
    std::initializer_list<const History*> histories, const char* decoder) {
  bool is_first = true;
  for (const History* history : histories) {
    if (history->has_codes()) {
      CacheTally& tally = history->quantizer().cache_tally();
      const std::lock_guard lock(tally.mutex);
      if (decoder) {
        tally.add_decoded(decoder, is_first);
      } else {
        tally.add_fused(is_first);
      }
      is_first = false;
    }
  }
}

} // namespace
} // namespace detail

class KvCache::Impl {
 public:
  using History = detail::History;

  Impl(
      const TensorQuantizer& k,
      const TensorQuantizer& v,
      std::optional<int64_t> window)
      : keys(detail::Quantizer::of(k), window),
        values(detail::Quantizer::of(v), window) {}
  Impl(const Impl& other, const std::lock_guard<std::mutex>& /*on_other*/)
      : keys(other.keys), values(other.values) {}

  void follow(Caller caller) {
    const std::lock_guard lock(mutex);
    for (History* history : {&keys, &values}) {
      detail::on(*history, [&](History& h) { h.follow(caller); });
    }
  }

  at::Tensor read(History& history, const char* operation, Caller caller) {
    follow(caller);
    if (history.size() == 0) {
      return at::empty({0, 0, 0, 0});
    }
    detail::count_call({&history}, operation);
    return detail::on(history, [](const History& h) { return h.read(); });
  }

  void check_query(const at::Tensor& q, bool is_causal) const;
  at::Tensor attend(const detail::AttentionWork& work);

  /// The const members of the cache may encode its floats.
  std::mutex mutex;
  History keys;
  History values;
};

void KvCache::Impl::check_query(const at::Tensor& q, bool is_causal) const {
  using detail::fail;
  detail::require_heads(q, "q");
  const auto [batch, heads, tokens, channels] = keys.store().sizes(keys.size());
  if ((q.size(0) != batch && batch != 1) || q.size(1) % heads != 0 ||
      q.size(3) != channels) {
    fail(
        "q is [{}], but needs the batch and the channels of the keys, which "
        "are [{}, {}, {}, {}], and a multiple of their heads",
        fmt::join(q.sizes(), ", "),
        batch,
        heads,
        tokens,
        channels);
  }
  if (const c10::Device device = keys.store().device(); q.device() != device) {
    fail("q is on {}, but the cache is on {}", q.device().str(), device.str());
  }
  if (is_causal && q.size(2) > tokens) {
    fail(
        "q has {} tokens and the cache only {}, so they cannot be its latest. "
        "Append before you attend, and no more than a window at a time. For "
        "cross-attention, set is_causal to false",
        q.size(2),
        tokens);
  }
}

at::Tensor KvCache::Impl::attend(const detail::AttentionWork& work) {
  using namespace detail;
  // On every path, the output has the dtype of the query.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      c10::autocast_dispatch_keyset);
  const bool has_gradient =
      needs_gradient(work.query) ||
      (work.mask.defined() && needs_gradient(work.mask)) || keys.has_graph() ||
      values.has_graph();
  const bool is_stored =
      !has_gradient && keys.is_as_stored() && values.is_as_stored();
  if (is_stored) {
    const std::optional<Cached> k = keys.store().for_backend();
    const std::optional<Cached> v = values.store().for_backend();
    if (at::Tensor y = k && v ? Backend::of(work.query).attend(work, *k, *v)
                              : at::Tensor();
        y.defined()) {
      count_call({&keys, &values}, nullptr);
      return y;
    }
  }
  if (is_stored && (keys.has_codes() || values.has_codes())) {
    count_call({&keys, &values}, "attend in tiles");
    const auto tiles = [](const TokenStore& store) {
      return
          [&store, first = store.pages().begin()](int64_t begin, int64_t end) {
            return store.read(first + begin, first + end);
          };
    };
    return attend_in_tiles(work, tiles(keys.store()), tiles(values.store()));
  }
  count_call(
      {&keys, &values}, has_gradient ? "attend with a gradient" : "attend");
  const auto all = [](const History& history) { return history.read(); };
  return attend_floats(work, on(keys, all), on(values, all));
}

KvCache::KvCache(
    const TensorQuantizer& k_quantizer,
    const TensorQuantizer& v_quantizer,
    const KvCacheOptions& options) {
  detail::require_tokens(options.window.value_or(1), 1, "a window");
  impl_ = std::make_unique<Impl>(k_quantizer, v_quantizer, options.window);
}

KvCache::KvCache(const KvCache& other)
    : impl_(
          std::make_unique<Impl>(
              other.impl(), std::lock_guard(other.impl().mutex))) {}

KvCache::KvCache(KvCache&& other) noexcept = default;

KvCache& KvCache::operator=(KvCache other) noexcept {
  impl_ = std::move(other.impl_);
  return *this;
}

KvCache::~KvCache() = default;

KvCache::Impl& KvCache::impl() const {
  if (!impl_) {
    detail::fail("this KvCache was moved from; assign another to it");
  }
  return *impl_;
}

void KvCache::append(const at::Tensor& k, const at::Tensor& v, Caller caller) {
  using namespace detail;
  if (at::tracer::impl::is_dispatch_enabled()) {
    fail(
        "torch::jit cannot trace a KvCache, whose tokens are no graph's input");
  }
  require_heads(k, "k");
  require_heads(v, "v");
  if (k.sizes().slice(0, 3) != v.sizes().slice(0, 3) ||
      k.device() != v.device()) {
    fail(
        "k and v may differ only in their channels, but are [{}] on {} and "
        "[{}] on {}",
        fmt::join(k.sizes(), ", "),
        k.device().str(),
        fmt::join(v.sizes(), ", "),
        v.device().str());
  }
  if (k.size(kTokenAxis) == 0) {
    return;
  }
  Impl& self = impl();
  self.keys.prepare();
  self.values.prepare();
  const auto keys =
      on(self.keys, [&](History& h) { return h.write(k, caller); });
  const auto values =
      on(self.values, [&](History& h) { return h.write(v, caller); });
  self.keys.commit(keys);
  self.values.commit(values);
}

at::Tensor KvCache::attend(
    const at::Tensor& q, const AttendOptions& options, Caller caller) const {
  Impl& self = impl();
  if (size() == 0) {
    detail::fail("the cache is empty; call append before attend");
  }
  self.follow(caller);
  self.check_query(q, options.is_causal);
  if (q.size(2) == 0) {
    return q.new_empty(
        {q.size(0), q.size(1), 0, self.values.store().sizes(0)[3]});
  }
  if (detail::Quantizer& keys = self.keys.quantizer(); keys.awaits_queries()) {
    // In cross-attention, the keys' padding says nothing about the queries.
    keys.note_queries(
        q,
        1,
        options.is_causal
            ? detail::real_tokens(keys.path(), q, {detail::MaskUse::kIgnore})
            : at::Tensor());
  }
  return self.attend(
      {q,
       detail::expanded_mask(options.mask, q, self.keys.size()),
       options.scale.value_or(1 / std::sqrt(q.size(3))),
       options.is_causal,
       self.keys.store().sizes(0)[1],
       self.keys.size()});
}

at::Tensor KvCache::keys(Caller caller) const {
  return impl().read(impl().keys, "keys", caller);
}

at::Tensor KvCache::values(Caller caller) const {
  return impl().read(impl().values, "values", caller);
}

int64_t KvCache::size() const {
  const std::lock_guard lock(impl().mutex);
  return impl().keys.size();
}

int64_t KvCache::nbytes() const {
  const std::lock_guard lock(impl().mutex);
  return impl().keys.nbytes() + impl().values.nbytes();
}

void KvCache::select(const at::Tensor& indices) {
  using namespace detail;
  if (!indices.defined() || indices.dim() != 1 || indices.numel() == 0 ||
      (indices.scalar_type() != at::kLong &&
       indices.scalar_type() != at::kInt)) {
    fail(
        "select needs one or more indices into the batch, as a vector of int64 "
        "or int32");
  }
  if (size() == 0) {
    return;
  }
  const at::Tensor shape = impl().keys.store().pages().shape().bytes;
  if (holds(((indices < 0) | (indices >= shape.size(0))).any())) {
    fail("select got an index outside the batch of {}", shape.size(0));
  }
  const at::Tensor near = beside(shape, indices);
  impl().keys.select(near);
  impl().values.select(near);
}

void KvCache::crop(int64_t tokens) {
  if (tokens < 0) {
    detail::fail("crop takes the number of tokens to keep, not {}", tokens);
  }
  impl().keys.crop(tokens);
  impl().values.crop(tokens);
}

void KvCache::clear() {
  crop(0);
}

void KvCache::reserve(int64_t tokens) {
  detail::require_tokens(tokens, 0, "what is reserved");
  impl().keys.reserve(tokens);
  impl().values.reserve(tokens);
}

} // namespace attnquant
