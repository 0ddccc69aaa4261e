#include "cache/history.h"

#include "base/error.h"
#include "model/probe.h"
#include "model/token_mask.h"
#include "quant/fake_quant.h"
#include "scheme/exact_tokens.h"

#include <fmt/ranges.h>

namespace attnquant::detail {

History::History(
    std::shared_ptr<Quantizer> quantizer, std::optional<int64_t> window)
    : declared_(std::move(quantizer)),
      quantizer_(declared_->in_scope().shared()),
      window_(window) {
  declared_->note_kv_cache();
}

History::History(const History& other)
    : declared_(other.declared_),
      quantizer_(other.quantizer_),
      window_(other.window_),
      reserved_(other.reserved_),
      store_(
          other.store_ ? std::optional(other.store_->clone()) : std::nullopt),
      graph_(other.graph_),
      generation_(other.generation_) {
  count();
}

History::~History() {
  clear();
}

const TokenStore& History::store() const {
  if (!store_) {
    fail("the cache is empty; call append first");
  }
  return *store_;
}

TokenStore& History::mutable_store() {
  return const_cast<TokenStore&>(store());
}

void History::prepare() {
  if (size() == 0) {
    const std::string* open = current_scope();
    if (const std::string scope = open ? *open : quantizer_->scope();
        !scope.empty()) {
      clear(); // Spare room counts towards the old quantizer.
      quantizer_ = declared_->in_scope(scope);
    }
  }
  quantizer_->prepare();
  quantizer_->require_scope_calibrated();
}

void History::follow(Caller caller, bool keeps_floats) {
  const std::shared_ptr<const Codec>& codec = quantizer_->storage_codec();
  const bool has_changed = generation_ != quantizer_->generation();
  if (size() > 0 && has_codes()) {
    if (has_changed && !(codec && codec->matches(*store().codec()))) {
      fail(
          "the cache holds the codes of another recipe. Clear it when the "
          "recipe changes, and at the start of a `run` for compare. To start "
          "from a prompt, fill a cache before quantize and use copies of it");
    }
  } else if (size() > 0) {
    const int64_t begin = store().pages().begin();
    const int64_t end = store().pages().end();
    const bool shows = has_changed && quantizer_->listens();
    const bool encodes = codec && !keeps_floats && !graph_.defined();
    if (shows || encodes) {
      const at::Tensor x = store().read(begin, end);
      const at::Tensor is_real = store().is_real(begin, end);
      if (shows) {
        show(x, is_real, begin, caller);
      }
      if (encodes) {
        TokenStore encoded(codec, x, {begin, reserved_, window_});
        encoded.write(x, is_real);
        encoded.commit(x, is_real);
        store_ = std::move(encoded);
        count();
      }
    }
  }
  // Threads that share a settled cache must find nothing to write.
  if (has_changed) {
    generation_ = quantizer_->generation();
  }
}

void History::require_like_stored(const at::Tensor& x) const {
  const std::array<int64_t, 4> held = store().sizes(x.size(kTokenAxis));
  const c10::Device device = store().device();
  if (x.sizes() != at::IntArrayRef(held) ||
      x.scalar_type() != store().dtype() || x.device() != device) {
    fail(
        "the new tokens are [{}], {} on {}, but the cache holds [{}], {} on {}",
        fmt::join(x.sizes(), ", "),
        c10::toString(x.scalar_type()),
        x.device().str(),
        fmt::join(store().sizes(size()), ", "),
        c10::toString(store().dtype()),
        device.str());
  }
}

History::Arrival History::write(const at::Tensor& x, Caller caller) {
  const bool keeps_floats = needs_gradient(x);
  if (!at::GradMode::is_enabled()) {
    graph_.reset(); // As a `cat` would.
  }
  follow(caller, keeps_floats);
  const std::shared_ptr<const Codec>& codec = quantizer_->storage_codec();
  if (size() == 0) {
    store_.emplace(
        keeps_floats ? nullptr : codec, x, Room{0, reserved_, window_});
  }
  require_like_stored(x);
  if (keeps_floats && codec && !has_codes()) {
    TORCH_WARN_ONCE(
        "attnquant: ",
        caller.file_name(),
        ":",
        caller.line(),
        ": this cache holds floats and saves nothing, since its tokens need a "
        "gradient. For inference, use torch::NoGradGuard");
  }

  const int64_t end = store().pages().end();
  const bool needs_mask =
      quantizer_->listens() || (codec && codec->scheme().keeps_tokens);
  Arrival arrival{
      x,
      x.requires_grad() ? x.detach() : x,
      real_tokens(
          quantizer_->path(),
          x,
          {needs_mask ? MaskUse::kFail : MaskUse::kIgnore,
           {size(), end, window_.value_or(0) - x.size(kTokenAxis)}})};
  if (x.strides().back() != 1 || x.is_neg()) {
    arrival.values = arrival.values.clone(at::MemoryFormat::Contiguous);
  }
  mutable_store().write(arrival.values, arrival.is_real);
  if (quantizer_->listens()) {
    show(arrival.values, arrival.is_real, end, caller);
  }
  return arrival;
}

void History::commit(const Arrival& arrival) {
  if (graph_.defined()) {
    graph_ = at::cat({graph_, arrival.with_graph}, kTokenAxis);
  } else if (needs_gradient(arrival.with_graph)) {
    graph_ = arrival.with_graph.clone();
  }
  mutable_store().commit(arrival.values, arrival.is_real);
  const int64_t end = store().pages().end();
  hold(end - std::min(size(), window_.value_or(size())), end);
}

void History::show(
    const at::Tensor& x,
    const at::Tensor& is_real,
    int64_t position,
    Caller caller) const {
  const int64_t tokens = x.size(kTokenAxis);
  at::Tensor counts = is_real;
  if (const int64_t first = quantizer_->config().keep_first; first > 0) {
    counts = is_real.defined()
                 ? is_real
                 : at::ones({1, 1, tokens, 1}, x.options().dtype(at::kBool));
    counts = counts &
             (store().real_before(position) + real_ordinals(counts) > first);
  }
  const int64_t held = position + tokens - store().pages().begin();
  quantizer_->note_cached(
      x, {counts, std::min(held, window_.value_or(held))}, caller);
}

bool History::is_as_stored() const {
  return !graph_.defined() && (has_codes() || quantizer_->is_identity());
}

at::Tensor History::read() const {
  const int64_t begin = store().pages().begin();
  const int64_t end = store().pages().end();
  at::Tensor x = store().read(begin, end);
  if (has_codes()) {
    return graph_.defined() ? with_gradient(x) : x;
  }
  if (graph_.defined()) {
    x = at::cat(
        {x.slice(kTokenAxis, 0, size() - graph_.size(kTokenAxis)), graph_},
        kTokenAxis);
  }
  // First tokens that have left the window still fill their places.
  const int64_t gone = std::min(begin, quantizer_->config().keep_first);
  const auto padded = [&](const at::Tensor& t) {
    return gone > 0 && t.defined() ? at::constant_pad_nd(t, {0, 0, gone, 0}, 1)
                                   : t;
  };
  return quantizer_->apply(padded(x), 1, padded(store().is_real(begin, end)))
      .slice(kTokenAxis, gone);
}

/// The values stay, and the latest pass on gradients as the quantizer would.
at::Tensor History::with_gradient(const at::Tensor& values) const {
  const at::Tensor rounded = round_all_tokens(graph_, 1, *store().codec());
  const int64_t earlier = size() - graph_.size(kTokenAxis);
  return values +
         at::constant_pad_nd(rounded - rounded.detach(), {0, 0, earlier, 0});
}

void History::hold(int64_t begin, int64_t end) {
  if (graph_.defined()) {
    const int64_t first = store().pages().end() - graph_.size(kTokenAxis);
    graph_ =
        end <= first
            ? at::Tensor()
            : graph_.slice(
                  kTokenAxis, std::max<int64_t>(begin - first, 0), end - first);
  }
  mutable_store().hold(begin, end);
  count();
}

void History::select(const at::Tensor& indices) {
  if (graph_.defined()) {
    graph_ = graph_.index_select(0, indices);
  }
  mutable_store().select(indices);
  count();
}

void History::crop(int64_t tokens) {
  if (tokens == 0) {
    clear();
  } else if (tokens < size()) {
    const int64_t begin = store().pages().begin();
    hold(begin, begin + tokens);
  }
}

void History::clear() {
  store_.reset();
  graph_.reset();
  count();
}

void History::reserve(int64_t tokens) {
  reserved_ =
      window_ ? std::min(tokens, with_spare_room(*window_) + 1) : tokens;
  if (store_) {
    store_->reserve(reserved_);
    count();
  }
}

void History::count() {
  const int64_t bytes = (store_ ? store_->nbytes() : 0) + bytes_of(graph_);
  const int64_t float_bytes = store_ ? store_->float_bytes() : 0;
  CacheTally& tally = quantizer_->cache_tally();
  tally.add_bytes(bytes - std::exchange(counted_bytes_, bytes));
  tally.add_float_bytes(
      float_bytes - std::exchange(counted_float_bytes_, float_bytes));
  CacheTotals::note_new_tokens();
}

} // namespace attnquant::detail
