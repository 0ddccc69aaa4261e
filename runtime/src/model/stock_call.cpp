// Swaps q, k and v inside LibTorch's own attention. While a StockCall watches,
// its thread's operators come here first. An attention shows itself when it
// takes its weight, and its next two calls of `bmm` are its products.
#include "model/quantizer.h"
#include "model/strays.h"
#include "quant/fake_quant.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>

#include <algorithm>
#include <list>

namespace attnquant::detail {
namespace {

/// It lies above autograd and autocast, so gradients pass the quantizers.
constexpr c10::DispatchKey kWatchKey =
    c10::DispatchKey::TESTING_ONLY_GenericMode;

struct WatchedAttention {
  const StockCall* call;
  Caller caller;
  at::Tensor weight;
  int64_t heads;
  int64_t head_channels;
  int64_t appended;
  OperandQuantizers quantizers;
  /// A backward pass in the same expression takes the weight too.
  int graph_task = torch::autograd::get_current_graph_task_id();
  bool has_run = false;

  /// `x` is [batch x head, token, channel]. Its last `exact` tokens are no
  /// activations.
  at::Tensor pass(size_t operand, const at::Tensor& x, int64_t exact) const;
};

struct ThreadWatch {
  /// The latest comes first.
  std::list<WatchedAttention> attentions;
  WatchedAttention* running = nullptr;
  bool has_scores = false;
};

thread_local ThreadWatch thread_watch;

at::Tensor WatchedAttention::pass(
    size_t operand, const at::Tensor& x, int64_t exact) const {
  Quantizer& quantizer = *quantizers[operand];
  const at::Tensor all = x.unflatten(0, {x.size(0) / heads, heads});
  const int64_t tokens = x.size(1) - exact;
  const at::Tensor given = exact == 0 ? all : all.slice(2, 0, tokens);
  at::Tensor y = quantizer.forward(given, {}, caller);
  if (y.is_same(given)) {
    return x;
  }
  if (exact > 0) {
    y = at::cat({y, unrounded(all.slice(2, tokens), quantizer.config())}, 2);
  }
  y = y.flatten(0, 1);
  // With other strides, bmm may sum in another order.
  return y.strides() == x.strides() ? y : at::empty_like(x).copy_(y);
}

void swap_operands(ThreadWatch& watch, c10::IValue& left, c10::IValue& right) {
  WatchedAttention& attention = *watch.running;
  const at::Tensor first = left.toTensor();
  const at::Tensor second = right.toTensor();
  const bool is_context = watch.has_scores;
  if (first.dim() != 3 || second.dim() != 3 ||
      first.size(0) % attention.heads != 0 ||
      second.size(is_context ? 2 : 1) != attention.head_channels) {
    return;
  }
  watch.has_scores = !is_context;
  if (is_context) {
    watch.running = nullptr;
    attention.has_run = true;
    right = attention.pass(2, second, attention.appended);
  } else {
    left = attention.pass(0, first, 0);
    right = attention.pass(1, second.mT(), attention.appended).mT();
  }
}

void note_weights(ThreadWatch& watch, c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    const auto found =
        std::ranges::find_if(watch.attentions, [&](const auto& attention) {
          return argument.isTensor() &&
                 argument.toTensor().is_same(attention.weight) &&
                 attention.graph_task ==
                     torch::autograd::get_current_graph_task_id();
        });
    if (found != watch.attentions.end()) {
      watch.running = &*found;
      watch.has_scores = false;
    }
  }
}

void run_watched(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    torch::jit::Stack* stack) {
  static const c10::OperatorHandle bmm =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::bmm", "");
  // What this operator calls, as matmul may call bmm, is none of the products.
  const c10::impl::ExcludeDispatchKeyGuard unwatched(kWatchKey);
  ThreadWatch& watch = thread_watch;
  if (watch.running && op == bmm) {
    swap_operands(watch, stack->end()[-2], stack->back());
    // The new operands may have other dispatch keys.
    return op.callBoxed(stack);
  }
  note_weights(watch, torch::jit::last(*stack, op.schema().arguments().size()));
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kWatchKey),
      stack);
}

void take_watch_key() {
  [[maybe_unused]] static const torch::Library* const library = [] {
    if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(
            kWatchKey)) {
      fail(
          "stock modules cannot be quantized, because another library has "
          "taken the dispatch key {}",
          c10::toString(kWatchKey));
    }
    auto* all = new torch::Library(
        torch::Library::IMPL, "_", kWatchKey, __FILE__, __LINE__);
    all->fallback(torch::CppFunction::makeFromBoxedFunction<run_watched>());
    return all;
  }();
}

} // namespace

void StockCall::watch(
    const StockShape& shape, const OperandQuantizers& quantizers) const {
  OperandQuantizers called;
  std::ranges::transform(quantizers, called.begin(), [](const auto& quantizer) {
    return quantizer->in_scope().shared();
  });
  const bool is_idle = std::ranges::all_of(called, &Quantizer::is_off) &&
                       !StrayWatch::any_active();
  // LibTorch will refuse the other two.
  if (is_idle || shape.heads <= 0 || !shape.weight.defined()) {
    return;
  }
  take_watch_key();
  thread_watch.attentions.push_front(
      {this,
       caller_,
       shape.weight,
       shape.heads,
       shape.channels / shape.heads,
       shape.appended,
       std::move(called)});
  c10::impl::tls_set_dispatch_key_included(kWatchKey, true);
}

StockCall::~StockCall() {
  ThreadWatch& watch = thread_watch;
  bool has_run = false;
  if (watch.running && watch.running->call == this) {
    watch.running = nullptr;
  }
  const auto is_own = [&](const WatchedAttention& attention) {
    has_run |= attention.call == this && attention.has_run;
    return attention.call == this;
  };
  if (watch.attentions.remove_if(is_own) == 0) {
    return;
  }
  c10::impl::tls_set_dispatch_key_included(
      kWatchKey, !watch.attentions.empty());
  static std::atomic<bool> has_warned = false;
  if (!has_run && std::uncaught_exceptions() == 0 &&
      !has_warned.exchange(true)) {
    tell(formatted(
        "warning: {}:{}: this call stayed in float, because it did not run "
        "the two products that attnquant knows in nn::MultiheadAttention",
        caller_.file_name(),
        caller_.line()));
  }
}

} // namespace attnquant::detail
