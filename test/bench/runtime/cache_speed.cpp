// The speed and size of KvCache, as ratios to baselines in the same run.
// Arguments limit it to some parts: memory, short, append, prefill, and the
// decoding step at 512, 2048, 8192 or 32768 tokens.
// GGML_CPU_LIBRARY names ggml's library, if there is one.
#include <attnquant/attnquant.h>

#include "ggml.h"
#include "timing.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <torch/nn/module.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <set>

namespace bench {
namespace {

using attnquant::KvCache;

struct Shape {
  int64_t heads;
  int64_t cached;
  int64_t channels;

  std::string name() const {
    return c10::str(heads, "/", cached, "/", channels);
  }
  at::Tensor queries(int64_t tokens) const {
    return at::randn({1, heads, tokens, channels});
  }
  at::Tensor tokens(int64_t count) const {
    return at::randn({1, cached, count, channels});
  }
};

constexpr Shape kShapes[] = {{9, 3, 64}, {32, 8, 128}};
/// Each contender goes round more than any processor's caches hold.
constexpr int64_t kBytesInRotation = int64_t{160} << 20;
constexpr const char* kFloat32 = "float32";
constexpr const char* kBFloat16 = "bfloat16";

/// Quantizers with a preset, or off.
struct Layer : torch::nn::Module {
  Layer(const std::string& preset, const Shape& shape) {
    if (preset != kFloat32 && preset != kBFloat16) {
      attnquant::quantize(*this, attnquant::Recipe::preset(preset), [&] {
        q(shape.queries(64));
        cache().append(shape.tokens(256), shape.tokens(256));
      });
    }
  }

  KvCache cache() const {
    return {k, v};
  }

  attnquant::TensorQuantizer q{*this, "q_bmm_quantizer"};
  attnquant::TensorQuantizer k{*this, "k_bmm_quantizer"};
  attnquant::TensorQuantizer v{*this, "v_bmm_quantizer"};
};

/// In small steps, so that it has as many pages as after decoding.
void fill(KvCache& cache, const at::Tensor& k, const at::Tensor& v) {
  for (int64_t t = 0; t < k.size(2); t += 16) {
    cache.append(k.slice(2, t, t + 16), v.slice(2, t, t + 16));
  }
}

at::Tensor sdpa(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
  return at::scaled_dot_product_attention(
      q, k, v, {}, 0, /*is_causal=*/q.size(2) > 1, {}, /*enable_gqa=*/true);
}

/// Loads a word of each cache line, in some streams at once, on LibTorch's
/// threads. Which number of streams is quickest depends on the machine.
void read_lines(const at::Tensor& k, const at::Tensor& v, int64_t streams) {
  constexpr int64_t kLine = 8;
  constexpr int64_t kAhead = 32 * kLine;
  const int64_t parts = at::get_num_threads();
  const int64_t length = k.numel() / 2 / parts / streams;
  const auto read = [&](int64_t part) {
    const auto* first = static_cast<const uint64_t*>(k.const_data_ptr()) +
                        part * streams * length;
    const auto* second = static_cast<const uint64_t*>(v.const_data_ptr()) +
                         part * streams * length;
    for (int64_t i = 0; i < length; i += kLine) {
      for (int64_t at = i; at < streams * length; at += length) {
        for (const uint64_t* word : {first + at, second + at}) {
          __builtin_prefetch(i + kAhead < length ? word + kAhead : word);
          (void)*static_cast<const volatile uint64_t*>(word);
        }
      }
    }
  };
  if (parts == 1) {
    return read(0);
  }
  const at::Tensor indices = at::arange(parts);
  at::TensorIteratorConfig().add_const_input(indices).build().for_each(
      [&](char** data, const int64_t*, int64_t) {
        read(*reinterpret_cast<const int64_t*>(data[0]));
      },
      /*grain_size=*/1);
}

/// The steps of one contender, each over data of its own.
struct Contender {
  void run_round() {
    const Action all = [&] {
      std::ranges::for_each(steps, [](const Action& step) { step(); });
    };
    times.push_back(seconds(all, 1) / static_cast<double>(steps.size()));
  }

  std::vector<Action> steps;
  double bytes = 0;
  /// Of one step, in each round.
  std::vector<double> times;
};

class Race {
 public:
  Race(const Shape& shape, int64_t tokens, int threads, const Ggml* ggml)
      : q_(shape.queries(1)),
        k_(shape.tokens(tokens)),
        v_(shape.tokens(tokens)) {
    for (const char* name : {kFloat32, kBFloat16}) {
      add_cache(name, shape);
    }
    for (const char* name : kPresets) {
      add_cache(name, shape);
    }

    for (int64_t i = 0; i < copies(2.0 * static_cast<double>(k_.nbytes()));
         ++i) {
      const at::Tensor k = k_.clone();
      const at::Tensor v = v_.clone();
      for (const int64_t streams : kStreams) {
        contenders_[c10::str("read ", streams)].steps.emplace_back(
            [=] { read_lines(k, v, streams); });
      }
      contenders_["sdpa"].steps.emplace_back([=, this] { sdpa(q_, k, v); });
    }
    if (ggml) {
      add_ggml("q8_0", *ggml, Ggml::kQ8, threads);
      add_ggml("q4_0", *ggml, Ggml::kQ4, threads);
    }
    constexpr int kRounds = 7;
    for (int round = 0; round < kRounds; ++round) {
      for (auto& [name, contender] : contenders_) {
        contender.run_round();
      }
    }
    Contender& quickest = contenders_["read"];
    for (const int64_t streams : kStreams) {
      const std::vector<double>& times =
          contenders_.at(c10::str("read ", streams)).times;
      if (quickest.times.empty() || median(times) < median(quickest.times)) {
        quickest.times = times;
      }
    }
  }

  /// How many times as fast the first was, in the median round. 0 if the second
  /// did not take part.
  double speed(const std::string& name, const std::string& over) const {
    if (!contenders_.contains(over)) {
      return 0;
    }
    std::vector<double> ratios = contenders_.at(over).times;
    std::ranges::transform(
        ratios, contenders_.at(name).times, ratios.begin(), std::divides());
    return median(ratios);
  }
  const Contender& operator[](const std::string& name) const {
    return contenders_.at(name);
  }

  static constexpr const char* kPresets[] = {
      "int8_kv",
      "int8_per_token_kv",
      "int4_kv",
      "int3_kv",
      "int2_kv",
      "fp8_kv",
      "nvfp4_kv"};

 private:
  static constexpr int64_t kStreams[] = {1, 2, 4};

  static int64_t copies(double bytes) {
    return static_cast<int64_t>(std::ceil(kBytesInRotation / bytes));
  }

  void add_cache(const std::string& name, const Shape& shape) {
    const at::ScalarType type = name == kBFloat16 ? at::kBFloat16 : at::kFloat;
    KvCache cache = Layer(name, shape).cache();
    // The baselines get their best case, a single page.
    cache.reserve(name == kFloat32 || name == kBFloat16 ? k_.size(2) + 16 : 0);
    fill(cache, k_.to(type), v_.to(type));
    Contender& contender = contenders_[name];
    contender.bytes = static_cast<double>(cache.nbytes());
    const at::Tensor token = shape.tokens(1).to(type);
    for (int64_t i = 0; i < copies(contender.bytes); ++i) {
      contender.steps.emplace_back([cache, token, q = q_.to(type)]() mutable {
        cache.append(token, token);
        cache.attend(q);
      });
    }
  }

  void add_ggml(
      const char* name, const Ggml& ggml, Ggml::Type type, int threads) {
    // ggml is so slow that one copy's time hardly depends on where its data
    // lie, and it is only helped by the processor's caches.
    const at::Tensor out = at::empty_like(q_);
    const Action step = ggml.attention(type, q_, k_, v_, threads, out);
    step();
    const at::Tensor expected = sdpa(q_, k_, v_);
    TORCH_CHECK(
        (out - expected).norm().item<double>() <
            0.3 * expected.norm().item<double>(),
        "ggml computed something else");
    contenders_[name].steps.assign(
        std::max<int64_t>(1, 4096 / k_.size(2)), step);
  }

  const at::Tensor q_;
  const at::Tensor k_;
  const at::Tensor v_;
  std::map<std::string, Contender> contenders_;
};

void print_steps(const std::vector<int64_t>& lengths, const Ggml* ggml) {
  std::puts("\nOne decoding step, append and attend. Its speed over:");
  for (const int threads : {1, 2}) {
    at::set_num_threads(threads);
    std::printf(
        "\n%d thread(s) %6s %-18s %8s %8s %8s %8s %8s %8s %8s\n",
        threads,
        "tokens",
        "",
        "us",
        "float32",
        "reading",
        "SDPA",
        "ggml",
        "bfloat16",
        "bytes");
    for (const Shape& shape : kShapes) {
      for (const int64_t tokens : lengths) {
        const Race race(shape, tokens, threads, ggml);
        std::vector<std::string> names{kFloat32, kBFloat16};
        names.insert(
            names.end(), std::begin(Race::kPresets), std::end(Race::kPresets));
        for (const std::string& name : names) {
          std::printf(
              "%-11s %6d %-18s %8.0f",
              shape.name().c_str(),
              static_cast<int>(tokens),
              name.c_str(),
              1e6 * median(race[name].times));
          const char* peer = name.starts_with("int8") ? "q8_0"
                             : name == "int4_kv"      ? "q4_0"
                                                      : "";
          for (const char* baseline :
               {kFloat32, "read", "sdpa", peer, kBFloat16}) {
            const double speed = race.speed(name, baseline);
            speed > 0 ? std::printf(" %8.2f", speed) : std::printf(" %8s", "-");
          }
          std::printf(
              " %8.3f\n",
              race[name].bytes /
                  static_cast<double>(
                      8 * shape.cached * tokens * shape.channels));
          std::fflush(stdout);
        }
      }
    }
  }
  at::set_num_threads(1);
}

/// A row for each preset, and a column for each shape.
void print_presets(
    const char* title,
    const std::function<double(const Layer&, const Shape&)>& measure) {
  std::printf("\n%s\n%-18s", title, "");
  for (const Shape& shape : kShapes) {
    std::printf(" %9s", shape.name().c_str());
  }
  for (const std::string& preset : attnquant::Recipe::preset_names()) {
    std::printf("\n%-18s", preset.c_str());
    for (const Shape& shape : kShapes) {
      std::printf(" %9.2f", measure(Layer(preset, shape), shape));
    }
    std::fflush(stdout);
  }
  std::puts("");
}

double short_over_sdpa(const Layer& layer, const Shape& shape) {
  const at::Tensor q = shape.queries(1);
  const at::Tensor k = shape.tokens(16);
  KvCache cache = layer.cache();
  cache.append(k, k);
  return median_ratio(
      [&] { cache.attend(q); }, [&] { sdpa(q, k, k); }, 100, 15);
}

/// Includes the cost of growing, since nothing is reserved.
double append_over_clones(const Layer& layer, const Shape& shape) {
  const at::Tensor token = shape.tokens(1);
  KvCache cache = layer.cache();
  const Action clones = [&] {
    (void)token.clone();
    (void)token.clone();
  };
  return median_ratio([&] { cache.append(token, token); }, clones, 1024, 9);
}

double prefill_over_sdpa(const Layer& layer, const Shape& shape) {
  const at::Tensor q = shape.queries(1024);
  const at::Tensor k = shape.tokens(1024);
  const Action prefill = [&] {
    KvCache cache = layer.cache();
    cache.append(k, k);
    cache.attend(q);
  };
  return median_ratio(prefill, [&] { sdpa(q, k, k); }, 1, 3);
}

/// In MiB, of a process that fills caches and then decodes.
double peak_memory(const std::string& preset, int64_t tokens) {
  const pid_t child = fork();
  if (child == 0) {
    const Shape& shape = kShapes[1];
    const at::Tensor chunk = shape.tokens(16);
    KvCache empty = Layer(preset, shape).cache();
    // The baseline gets its best case, with no spare room.
    empty.reserve(preset == kFloat32 ? tokens : 0);
    std::vector<KvCache> caches(16, empty);
    for (int64_t t = 0; t < tokens; t += 16) {
      std::ranges::for_each(
          caches, [&](KvCache& cache) { cache.append(chunk, chunk); });
    }
    std::ranges::for_each(
        caches, [&](KvCache& cache) { cache.attend(shape.queries(1)); });
    _exit(0);
  }
  int status = 0;
  rusage usage{};
  TORCH_CHECK(wait4(child, &status, 0, &usage) == child && status == 0);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void print_memory() {
  std::puts("\nPeak memory of a process with 16 layers of 32/8/128, in MiB");
  std::printf("%-18s %12s %12s\n", "", "16 tokens", "8192 tokens");
  for (const char* preset :
       {kFloat32,
        "int8_kv",
        "int8_per_token_kv",
        "int4_kv",
        "int3_kv",
        "int2_kv"}) {
    std::fflush(stdout);
    const double small = peak_memory(preset, 16);
    std::printf(
        "%-18s %12.0f %12.0f\n", preset, small, peak_memory(preset, 8192));
  }
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  at::set_num_threads(1);
  const at::NoGradGuard no_grad;
  const std::set<std::string> parts(argv + 1, argv + argc);
  const auto wants = [&](const std::string& part) {
    return parts.empty() || parts.contains(part);
  };
  // First, since a process that has started threads cannot fork safely.
  if (wants("memory")) {
    print_memory();
  }
  if (wants("short")) {
    print_presets(
        "attend at 16 tokens, as a multiple of SDPA's time", short_over_sdpa);
  }
  if (wants("append")) {
    print_presets(
        "append of one token, as a multiple of two clone()s",
        append_over_clones);
  }
  if (wants("prefill")) {
    print_presets(
        "A prefill of 1,024 tokens, as a multiple of SDPA's time",
        prefill_over_sdpa);
  }
  std::vector<int64_t> lengths{512, 2048, 8192, 32768};
  std::erase_if(
      lengths, [&](int64_t tokens) { return !wants(std::to_string(tokens)); });
  if (!lengths.empty()) {
    const char* path = std::getenv("GGML_CPU_LIBRARY");
    const auto ggml = path && *path ? std::make_unique<Ggml>(path) : nullptr;
    print_steps(lengths, ggml.get());
  }
}
