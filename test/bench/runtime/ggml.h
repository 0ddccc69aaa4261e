// ggml's flash attention, from a library that is found at run time.
#pragma once

#include "timing.h"

#include <ATen/core/Tensor.h>
#include <dlfcn.h>

#include <cmath>
#include <memory>

namespace bench {

class Ggml {
 public:
  enum Type { kFloat32 = 0, kQ4 = 2, kQ8 = 8 };

  /// `path` is that of libggml-cpu.
  explicit Ggml(const char* path) : library_(dlopen(path, RTLD_NOW)) {
    TORCH_CHECK(library_, dlerror());
  }

  /// One decoding step over its own copy of k and v, which is left in `out`.
  /// All are contiguous [1, head, token, channel].
  Action attention(
      Type type,
      const at::Tensor& q,
      const at::Tensor& k,
      const at::Tensor& v,
      int threads,
      const at::Tensor& out) const {
    struct Parameters {
      size_t bytes;
      void* buffer;
      bool no_alloc;
    };
    const auto make_context = [this](size_t bytes) {
      return std::shared_ptr<void>(
          call<void*>("ggml_init", Parameters{bytes, nullptr, false}),
          [this](void* context) { call<void>("ggml_free", context); });
    };
    constexpr size_t kRoom = size_t{16} << 20;
    const auto context = make_context(k.nbytes() + kRoom);
    const auto work = make_context(kRoom);
    const auto tensor = [&](Type as, const at::Tensor& x) {
      void* t = call<void*>(
          "ggml_new_tensor_3d",
          context.get(),
          as,
          x.size(3),
          x.size(2),
          x.size(1));
      call<size_t>(
          "ggml_quantize_chunk",
          as,
          x.const_data_ptr(),
          call<void*>("ggml_get_data", t),
          int64_t{0},
          x.size(1) * x.size(2),
          x.size(3),
          nullptr);
      return t;
    };
    const auto scale = static_cast<float>(1 / std::sqrt(q.size(3)));
    void* result = call<void*>(
        "ggml_flash_attn_ext",
        context.get(),
        tensor(kFloat32, q),
        tensor(type, k),
        tensor(type, v),
        nullptr,
        scale,
        0.0f,
        0.0f);
    void* graph = call<void*>("ggml_new_graph", context.get());
    call<void>("ggml_build_forward_expand", graph, result);
    return [=, this, holds_tensors = context] {
      call<void>("ggml_reset", work.get());
      call<int>("ggml_graph_compute_with_ctx", work.get(), graph, threads);
      std::copy_n(
          call<float*>("ggml_get_data", result),
          out.numel(),
          out.mutable_data_ptr<float>());
    };
  }

 private:
  template <typename Result, typename... Args>
  Result call(const char* name, Args... args) const {
    void* function = dlsym(library_, name);
    TORCH_CHECK(function, "ggml lacks ", name);
    return reinterpret_cast<Result (*)(Args...)>(function)(args...);
  }

  void* library_;
};

} // namespace bench
