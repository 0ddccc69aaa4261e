// The runtime on a GPU, against the same calls on the CPU.
#include "cuda_support.h"

#include <c10/util/ScopeExit.h>

namespace attnquant::test {
namespace {

class Cuda : public CudaTest {
 protected:
  /// Runs `check` as it is, and with deterministic algorithms.
  static void in_both_modes(const std::function<void()>& check) {
    const auto restore = c10::make_scope_exit(
        [] { at::globalContext().setDeterministicAlgorithms(false, false); });
    for (const bool is_deterministic : {false, true}) {
      SCOPED_TRACE(is_deterministic ? "deterministic" : "by default");
      at::globalContext().setDeterministicAlgorithms(is_deterministic, false);
      EXPECT_EQ(error_of(check), "");
    }
  }

  std::string state_of(ModelRef model) const {
    save_state(model, path("state"));
    return read(path("state"));
  }

  const Tensor x = like_keys({2, 2, 30, 64});
  const Tensor is_real =
      torch::arange(30).expand({2, 30}) >= torch::tensor({{4}, {2}});
};

TEST_F(Cuda, CalibrationGivesTheCpusState) {
  for (const char* cfg :
       {"{axis: 1}",
        "{calibrator: min_max}",
        "{calibrator: moving_average}",
        "{qscheme: affine, calibrator: moving_average, axis: -1}",
        "{calibrator: percentile}",
        "{calibrator: {method: entropy, stride: 64}}",
        "{calibrator: {method: mse, stride: 64}}",
        "{num_bits: 4, calibrator: mse_search, axis: [1, 3]}",
        "{axis: -1, calibrator: {method: mse_search, step_size: 0.07}}",
        "{bias: {-2: null, -4: null, method: max_min}, keep_first: 2}",
        "{rotate: {enable: true, mode: rotate_back}}"}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      SCOPED_TRACE(testing::Message() << cfg << dtype);
      const auto calibrated = [&](c10::Device device) {
        Single single;
        quantize(single, recipe_for_all(cfg), [&] {
          single.quantizer(x.to(device, dtype));
          const TokenMask mask(is_real.to(device));
          single.quantizer((x * 1.7).to(device, dtype));
        });
        return state_of(single);
      };
      const std::string expected = calibrated(at::kCPU);
      in_both_modes([&] { EXPECT_TRUE(calibrated(at::kCUDA) == expected); });
    }
  }
}

TEST_F(Cuda, ACacheHoldsTheCpusValues) {
  const Tensor q = torch::randn({2, 4, 2, 64});
  const Tensor mask = torch::rand({2, 1, 1, 20}) > 0.2;
  for (const std::string& setting : storable_settings()) {
    SCOPED_TRACE(setting);
    const Site site(setting, x, x);
    const auto filled = [&](c10::Device device) {
      const Tensor tokens = x.to(device);
      KvCache cache = site.cache({.window = 24});
      append_in_steps(cache, tokens, tokens, {3, 15}, is_real.to(device));
      cache.select(torch::tensor({1, 0, 1}).to(device));
      cache.select(torch::tensor({1, 2}));
      cache.crop(18);
      cache.append(tokens.slice(2, 0, 2), tokens.slice(2, 0, 2));
      return KvCache(cache);
    };
    const KvCache expected = filled(at::kCPU);
    in_both_modes([&] {
      const KvCache cache = filled(at::kCUDA);
      EXPECT_BITS(cache.keys(), expected.keys());
      EXPECT_BITS(cache.values(), expected.values());
      EXPECT_LT(attention_error(cache, q.cuda(), {.mask = mask.cuda()}), 1e-3);
    });
  }
}

TEST_F(Cuda, ACacheOfFloatsAttendsAsOnTheCpu) {
  Tensor mask = torch::rand({2, 1, 3, 30}) > 0.3;
  mask[1][0][1] = false;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const Tensor tokens = x.to(at::kCUDA, dtype);
    KvCache cache = Site().cache();
    cache.append(tokens, tokens);
    const double tolerance = dtype == at::kFloat ? 1e-3 : 2e-2;
    for (const int64_t heads : {2, 6}) {
      SCOPED_TRACE(testing::Message() << dtype << heads);
      const Tensor q = torch::randn({2, heads, 30, 64}, tokens.options());
      EXPECT_LT(attention_error(cache, q), tolerance);
      EXPECT_LT(attention_error(cache, q.slice(2, 29)), tolerance);
      EXPECT_LT(
          attention_error(cache, q.slice(2, 27), {.mask = mask.cuda()}),
          tolerance);
    }
  }
}

TEST_F(Cuda, AFrozenForwardCanBeCaptured) {
  for (const std::string& setting : storable_settings()) {
    SCOPED_TRACE(setting);
    const Site site(setting, x, x);
    const auto forward = [&](const Tensor& tokens, const Tensor& mask) {
      const Tensor unmasked = site.q(tokens) + site.k(tokens);
      const TokenMask scope(mask);
      return unmasked + site.v(tokens);
    };
    const Tensor input = torch::ones_like(x).cuda();
    const Tensor mask = torch::ones_like(is_real).cuda();
    Tensor output;
    const auto replay = captured([&] { output = forward(input, mask); });
    input.copy_(x);
    mask.copy_(is_real);
    replay();
    EXPECT_BITS(output, forward(x, is_real));
  }
}

TEST_F(Cuda, ACacheCanBeCaptured) {
  for (const char* preset :
       {"int8_kv", "fp8_affine_kv", "int4_kv", "int3_kv"}) {
    SCOPED_TRACE(preset);
    const Site site(preset, x, x);
    const auto forward = [&](const Tensor& tokens) {
      KvCache cache = site.cache();
      append_in_steps(cache, tokens, tokens, {28});
      return cache.attend(tokens.slice(2, 29) / 4);
    };
    const Tensor input = torch::ones_like(x).cuda();
    Tensor output;
    const auto replay = captured([&] { output = forward(input); });
    input.copy_(x);
    replay();
    EXPECT_LT(relative_error(output, forward(x)), 1e-3);
  }
}

TEST_F(Cuda, ANegativeValueIsAnErrorWhereTheFormatHasNoSign) {
  const Single single("{unsigned: true}", {x.abs()});
  EXPECT_ERROR(single.quantizer(x.cuda()), "negative value");
  EXPECT_ERROR(Single("{unsigned: true}", {x.cuda()}), "negative value");
  EXPECT_BITS(single.quantizer(x.abs().cuda()), single.quantizer(x.abs()));
}

TEST_F(Cuda, NanIsAnErrorWhereTheFormatHasNoCodeForIt) {
  const Single single("{num_bits: 8}", {x});
  x[1][1][7][40] = NAN;
  EXPECT_ERROR(encode(single.quantizer, x.cuda()), "no code for NaN");
}

TEST_F(Cuda, AnIndexOutsideTheBatchIsAnError) {
  const Site site("int4_kv", x, x);
  KvCache cache = site.cache();
  cache.append(x.cuda(), x.cuda());
  for (const int64_t index : {2, -1}) {
    EXPECT_ERROR(
        cache.select(torch::tensor({index}).cuda()), "outside the batch of 2");
  }
  EXPECT_BITS(cache.keys() + 0.0, site.k(x) + 0.0);
}

TEST_F(Cuda, TensorsOfTwoDevicesAreAnError) {
  const Site site("int8_kv", x, x);
  KvCache cache = site.cache();
  EXPECT_ERROR(cache.append(x.cuda(), x), "cuda:0", "cpu");
  cache.append(x.cuda(), x.cuda());
  EXPECT_ERROR(cache.append(x, x), "cuda:0", "cpu");
  EXPECT_ERROR(cache.attend(x), "cuda:0", "cpu");
  EXPECT_ERROR(cache.attend(x.cuda(), {.mask = torch::ones(30)}), "cuda:0");
}

TEST_F(Cuda, UnderPackItsTensorsStayFloats) {
  PackedSite site;
  quantize(site, Recipe::preset("int8_per_token_kv"));
  const Tensor buffer = torch::zeros_like(x).cuda();
  EXPECT_TRUE(contains(
      warnings_of([&] { packable(buffer).copy_(site.k(x.cuda())); }),
      {"saves nothing", "only plain CPU tensors"}));
  EXPECT_FALSE(is_packed(buffer));
  EXPECT_BITS(buffer + 0.0, site.k(x) + 0.0);
  quantize(site, Recipe::preset("int4_kv"), [&] {
    site.k(x.cuda());
    site.v(x.cuda());
  });
  EXPECT_ERROR(site.k(x.cuda()), "need packed tensors", "KvCache");
}

TEST_F(Cuda, PackedTensorsGoThereAndTakeTokensFromThere) {
  PackedSite site;
  quantize(site, Recipe::preset("int8_per_token_kv"));
  const Tensor packed = site.k(x);
  ASSERT_TRUE(is_packed(packed));
  const Tensor floats = unpack(packed);
  EXPECT_BITS(packed.cuda(), floats);
  EXPECT_BITS(packed.to(at::kCUDA, at::kHalf), floats.to(at::kHalf));
  EXPECT_BITS(torch::empty_like(x.cuda()).copy_(packed), floats);
  EXPECT_TRUE(torch::empty_like(packed, at::kCUDA).is_cuda());
  EXPECT_BITS(packed.pin_memory(), floats);
  EXPECT_ERROR(x.cuda().matmul(packed.mT()), "device");
  EXPECT_ERROR(grouped_sdpa(x.cuda(), packed, packed), "device");
  EXPECT_ERROR(torch::cat({packed, x.cuda()}, 2), "device");
  EXPECT_ERROR(packed.index_select(0, torch::tensor({1}).cuda()), "device");
  EXPECT_BITS(unpack(packed), floats);
  packed.slice(2, 0, 1).copy_(floats.slice(2, 5, 6).cuda());
  EXPECT_LT(relative_error(packed.select(2, 0), floats.select(2, 5)), 1e-6);
}

TEST_F(Cuda, LayersRoundAsOnTheCpu) {
  torch::nn::Linear layer(64, 8);
  for (const char* preset : {"8a8w", "16a8w"}) {
    const auto output = [&](c10::Device device) {
      torch::nn::Module owner;
      const LayerQuantizers quantizers{owner, "up", Layer::kLinear};
      layer->to(device);
      const auto forward = [&] { return quantizers(layer)(x.to(device)); };
      quantize(owner, Recipe::preset(preset), forward);
      return forward();
    };
    EXPECT_LT(relative_error(output(at::kCUDA), output(at::kCPU)), 1e-3);
  }
}

TEST_F(Cuda, TrainingGivesTheCpusGradients) {
  const at::AutoGradMode gradients(true);
  const auto gradient = [&](c10::Device device) {
    Single single(
        "{num_bits: 4, qscheme: affine, calibrator: moving_average, "
        "pass_through_bwd: false, rotate: {enable: true, mode: rotate_back}}",
        {x / 2});
    unfreeze_observers(single);
    const Tensor input = x.detach().to(device).requires_grad_();
    single.quantizer(input).square().sum().backward();
    return input.grad();
  };
  in_both_modes([&] { EXPECT_BITS(gradient(at::kCUDA), gradient(at::kCPU)); });
}

TEST_F(Cuda, AModelIsComparedSearchedAndExported) {
  Model host;
  const auto model = std::dynamic_pointer_cast<Model>(host.clone(at::kCUDA));
  const Tensor input = torch::randn({2, 30, 32});
  const auto on_host = [&] { return host.forward(input); };
  const auto on_gpu = [&] { return model->forward(input.cuda()); };
  const TokenMask mask(is_real);
  for (const char* preset : {"int4_kv", "nvfp4_rotate_kv", "fp8_affine_kv"}) {
    SCOPED_TRACE(preset);
    quantize(host, Recipe::preset(preset), on_host);
    quantize(*model, Recipe::preset(preset), on_gpu);
    const Comparison expected = compare(host, on_host);
    const Comparison actual = compare(*model, on_gpu);
    EXPECT_NEAR(actual.output.sqnr_db, expected.output.sqnr_db, 0.5);
    EXPECT_EQ(actual.bits_per_value, expected.bits_per_value);
    EXPECT_TRUE(contains(summary(*model), {"a.k_bmm_quantizer"}));
  }
  save_state(*model, path("state"));
  load_state(host, path("state"));
  export_kv_scales(*model, path("from the gpu"));
  export_kv_scales(host, path("from the host"));
  EXPECT_TRUE(read(path("from the gpu")) == read(path("from the host")));
  const SearchOptions options{.bits = 12, .progress = [](int64_t, int64_t) {}};
  EXPECT_NEAR(
      search_recipe(*model, on_gpu, options).output.sqnr_db,
      search_recipe(host, on_host, options).output.sqnr_db,
      1);
}

} // namespace
} // namespace attnquant::test
