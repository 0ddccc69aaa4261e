// The time of a quantizer call, as a multiple of x.clone() in the same run.
// An argument limits the table to the rows whose name contains it.
#include <attnquant/attnquant.h>

#include "timing.h"

#include <ATen/Parallel.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>

#include <algorithm>

#include <cstdio>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace {

using bench::Action;
using bench::seconds;

struct Case {
  const char* name;
  /// The limit for float32, or 0 if there is none.
  double target;
  const char* cfg;
};

constexpr const char* kCalibration = "max calibration";
constexpr const char* kOff = "off";
constexpr const char* kAten = "at::fake_quantize";

constexpr Case kCases[] = {
    {"int8 per tensor", 1.5, "{num_bits: 8}"},
    {"int8 per head", 1.5, "{num_bits: 8, axis: 1}"},
    {"FP8 per tensor", 1.5, "{num_bits: e4m3}"},
    {"FP8 per head", 1.5, "{num_bits: e4m3, axis: 1}"},
    {"int8 per token", 2, "{type: dynamic, block_sizes: {-1: null}}"},
    {"FP8 per token",
     2,
     "{num_bits: e4m3, type: dynamic, block_sizes: {-1: null}}"},
    {"NVFP4",
     3,
     "{num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: "
     "e4m3}}"},
    {"MXFP8",
     3,
     "{num_bits: e4m3, block_sizes: {-1: 32, type: dynamic, scale_bits: "
     "e8m0}}"},
    {"MXFP4",
     3,
     "{num_bits: e2m1, block_sizes: {-1: 32, type: dynamic, scale_bits: "
     "e8m0}}"},
    {"MXINT8", 3, "{block_sizes: {-1: 32, type: dynamic, scale_bits: e8m0}}"},
    {kCalibration, 1, "{num_bits: 8}"},
    {kOff, 0.05, nullptr},
    {"int8 affine", 0, "{qscheme: affine}"},
    {"FP8 with bias", 0, "{num_bits: e4m3, bias: {-2: null, -4: null}}"},
    {"FP8 rotated", 0, "{num_bits: e4m3, rotate: true}"},
    {"int4 as Q4_0",
     0,
     "{num_bits: 4, block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10, "
     "signed_scale: true}}"},
    {"int4_kv's keys",
     0,
     "{num_bits: 4, block_sizes: {-1: 64, type: dynamic, scale_bits: e5m10, "
     "signed_scale: true}, rotate: {enable: true, mode: rotate_back}, "
     "bias: {-2: null, -4: null}, keep_first: 1, keep_last: 10}"},
    {kAten, 0, nullptr},
};

int64_t calls_for(const at::Tensor& x) {
  return std::max<int64_t>(1, (1 << 21) / x.numel());
}

double ratio_of(
    const Action& action, const Action& baseline, const at::Tensor& largest) {
  return bench::median_ratio(
      action,
      baseline,
      calls_for(largest),
      largest.numel() > (1 << 21) ? 7 : 21);
}

double ratio_to_clone(const at::Tensor& x, const Action& action) {
  return ratio_of(action, [&] { (void)x.clone(); }, x);
}

double measure(const Case& test, const at::Tensor& x) {
  if (test.name == kAten) {
    return ratio_to_clone(
        x, [&] { at::fake_quantize_per_tensor_affine(x, 0.03, 0, -128, 127); });
  }
  torch::nn::Module owner;
  const attnquant::TensorQuantizer quantizer{owner, "keys"};
  const Action call = [&] { quantizer(x); };
  double ratio = 0;
  if (test.cfg) {
    const auto recipe = attnquant::Recipe::parse(
        std::string("quant_cfg: [{regex: k, cfg: ") + test.cfg + "}]");
    attnquant::quantize(owner, recipe, [&] {
      call();
      // A lone token may be an exact one, which calibrates nothing.
      quantizer(at::randn({1, x.size(1), 2, x.size(3)}, x.options()));
      if (test.name == kCalibration) {
        ratio = ratio_to_clone(x, call);
      }
    });
  }
  return test.name == kCalibration ? ratio : ratio_to_clone(x, call);
}

/// Returns the number of targets missed.
int print_table(at::ScalarType dtype, std::string_view filter) {
  std::vector<at::Tensor> inputs;
  for (const int64_t tokens : {1, 128, 2048}) {
    inputs.push_back(at::randn({1, 32, tokens, 128}, dtype));
  }
  for (const int64_t tokens : {1, 128, 200, 2048}) {
    const at::Tensor fused = at::randn({1, tokens, 3, 32, 128}, dtype);
    inputs.push_back(fused.select(2, 1).transpose(1, 2));
  }
  // Rows this short show the cost of each run of adjacent values.
  inputs.push_back(
      at::randn({1, 200, 3, 3, 64}, dtype).select(2, 1).transpose(1, 2));
  std::printf(
      "\n%-18s %7s %23s %31s %7s\n%26s",
      dtype == at::kFloat ? "float32" : "bfloat16",
      "at most",
      "contiguous",
      "view of fused q, k, v",
      "3 x 64",
      "T =");
  for (const at::Tensor& x : inputs) {
    std::printf(" %6d ", static_cast<int>(x.size(2)));
  }
  std::printf("\n%-26s", "x.clone(), microseconds");
  for (const at::Tensor& x : inputs) {
    double clone = 1;
    for (int round = 0; round < 15; ++round) {
      clone = std::min(clone, seconds([&] { (void)x.clone(); }, calls_for(x)));
    }
    std::printf(" %6.*f ", clone < 1e-5 ? 2 : 0, clone * 1e6);
  }

  int missed = 0;
  for (const Case& test : kCases) {
    if (std::string_view(test.name).find(filter) == std::string_view::npos) {
      continue;
    }
    const double target = test.target * (dtype == at::kFloat ? 1 : 2);
    std::printf(target > 0 ? "\n%-18s %7g" : "\n%-26s", test.name, target);
    for (const at::Tensor& x : inputs) {
      const double ratio = measure(test, x);
      const bool misses = target > 0 && ratio > target;
      missed += misses;
      std::printf(
          " %6.*f%c", test.name == kOff ? 3 : 2, ratio, misses ? '!' : ' ');
      std::fflush(stdout);
    }
  }
  std::printf("\n");
  return missed;
}

void print_codes() {
  std::printf(
      "\n%-18s %16s %16s\n", "codes", "encode, T = 1", "decode, T = 128");
  const at::Tensor token = at::randn({1, 32, 1, 128});
  const at::Tensor history = at::randn({1, 32, 128, 128});
  for (const char* preset :
       {"int8_kv", "int8_per_token_kv", "fp8_kv", "nvfp4_kv"}) {
    torch::nn::Module owner;
    const attnquant::TensorQuantizer quantizer{owner, "k_bmm_quantizer"};
    attnquant::quantize(
        owner, attnquant::Recipe::preset(preset), [&] { quantizer(history); });
    const attnquant::Encoded cache = encode(quantizer, history);
    std::printf(
        "%-18s %16.1f %16.1f\n",
        preset,
        ratio_to_clone(token, [&] { encode(quantizer, token); }),
        ratio_to_clone(history, [&] { decode(quantizer, cache); }));
  }
}

void print_layers() {
  std::printf("\nMultiples of a float Linear(1024, 1024)\n");
  torch::nn::Linear layer(1024, 1024);
  for (const int64_t tokens : {1, 128}) {
    torch::nn::Module owner;
    const attnquant::LayerQuantizers quantizers{
        owner, "up", attnquant::Layer::kLinear};
    const at::Tensor x = at::randn({1, tokens, 1024});
    const Action call = [&] { quantizers(layer)(x); };
    const auto ratio = [&] {
      return ratio_of(call, [&] { layer(x); }, layer->weight);
    };
    const double off = ratio();
    attnquant::quantize(owner, attnquant::Recipe::preset("16a8w"), call);
    std::printf(
        "T = %3d: off %.2f, 16a8w %.2f\n",
        static_cast<int>(tokens),
        off,
        ratio());
  }
}

} // namespace

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Otherwise page faults swamp the copy at the largest size.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 2'000'000'000);
#endif
  at::set_num_threads(1);
  const at::NoGradGuard no_grad;
  const std::string_view filter = argc > 1 ? argv[1] : "";
  std::printf("Multiples of x.clone() for [1, 32, T, 128], on one thread\n");
  const int missed =
      print_table(at::kFloat, filter) + print_table(at::kBFloat16, filter);
  std::printf("\n%d figures (!) are above their limit\n", missed);
  if (filter.empty() || filter == "codes") {
    print_codes();
  }
  if (filter.empty() || filter == "layers") {
    print_layers();
  }
}
