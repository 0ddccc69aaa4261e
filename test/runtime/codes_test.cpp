// Real codes, and scales that one model takes from another.
#include "support.h"

namespace attnquant::test {
namespace {

class Codes : public Test {};

struct Case {
  std::string cfg;
  torch::Dtype type;
  int64_t bits;
};

std::vector<Case> cases() {
  const std::string per_token = "type: dynamic, block_sizes: {-1: null}}";
  const std::string mx =
      "block_sizes: {-1: 32, type: dynamic, scale_bits: e8m0}}";
  const std::string nvfp4 =
      "num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: e4m3}}";
  const std::string half =
      "block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10";
  return {
      {"{num_bits: 8}", at::kChar, 8},
      {"{num_bits: 6, axis: [1, 3]}", at::kChar, 8},
      {"{" + per_token, at::kChar, 8},
      {"{qscheme: affine, unsigned: true}", at::kByte, 8},
      {"{qscheme: symmetric, axis: 1}", at::kChar, 8},
      {"{qscheme: affine, " + per_token, at::kChar, 8},
      {"{num_bits: e4m3}", at::kFloat8_e4m3fn, 8},
      {"{num_bits: e4m3, bias: {-2: null, -4: null}}", at::kFloat8_e4m3fn, 8},
      {"{num_bits: e5m2, " + per_token, at::kFloat8_e5m2, 8},
      {"{num_bits: 4}", at::kByte, 4},
      {"{num_bits: 3, rotate: {enable: true, mode: rotate_back}}",
       at::kByte,
       4},
      {"{num_bits: 4, qscheme: affine, unsigned: true, " + per_token,
       at::kByte,
       4},
      {"{num_bits: e2m1}", at::kByte, 4},
      {"{" + nvfp4, at::kByte, 4},
      {"{rotate: true, " + nvfp4, at::kByte, 4},
      {"{num_bits: e2m1, " + mx, at::kByte, 4},
      {"{num_bits: e4m3, " + mx, at::kFloat8_e4m3fn, 8},
      {"{" + mx, at::kChar, 8},
      {"{num_bits: 4, " + half + ", signed_scale: true}}", at::kByte, 4},
      {"{num_bits: 4, qscheme: affine, " + half + "}}", at::kByte, 4},
      {"{num_bits: e4m3, " + half + "}}", at::kFloat8_e4m3fn, 8}};
}

/// With a ragged block, a token of zeros, a tiny one and one that is clipped.
Tensor keys() {
  return torch::randn({2, 3, 6, 40}) *
         torch::tensor({1.0f, 0.0f, 1e-38f, 1e-4f, 1.0f, 50.0f}).view({6, 1});
}

TEST_F(Codes, DecodeGivesTheFakeQuantizedValues) {
  std::vector<Case> all = cases();
  all.push_back({"{type: dynamic, " + all[13].cfg.substr(1), at::kByte, 4});
  all.push_back({"{type: dynamic}", at::kChar, 8});
  for (const Case& test : all) {
    for (const torch::Dtype dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
      const Tensor x = keys().to(dtype);
      const Single single(test.cfg, {x.slice(2, 0, 5)});
      const TensorQuantizer& q = single.quantizer;
      const Encoded encoded = encode(q, x);
      EXPECT_EQ(encoded.codes.scalar_type(), test.type) << test.cfg;
      EXPECT_EQ(encoded.codes.nbytes() * 8, x.numel() * test.bits) << test.cfg;
      const Tensor y = decode(q, encoded);
      EXPECT_TRUE(y.dtype() == dtype && y.equal(q(x))) << test.cfg << dtype;
      EXPECT_TRUE(decode(q, encode(q, x.mT(), "...dt"), "...dt").equal(y.mT()))
          << test.cfg;
    }
  }
}

TEST_F(Codes, ACacheGrowsTokenByTokenAsBytes) {
  for (const Case& test : cases()) {
    const Tensor x = keys().transpose(1, 2);
    const Single single(test.cfg, {x}, "bthd");
    const bool is_dynamic = test.cfg.find("dynamic") != std::string::npos;
    const auto append = [](Tensor& past, const Tensor& next) {
      if (next.defined()) {
        const Tensor raw =
            next.element_size() == 1 ? next.view(at::kByte) : next;
        past = past.defined() ? torch::cat({past, raw}, 1) : raw;
      }
    };
    Encoded cache;
    for (int64_t t = 0; t < x.size(1); ++t) {
      const Encoded token = encode(single.quantizer, x.narrow(1, t, 1), "bthd");
      append(cache.codes, token.codes);
      if (is_dynamic) {
        append(cache.scale, token.scale);
        append(cache.zero_point, token.zero_point);
      }
      EXPECT_TRUE(decode(single.quantizer, cache, "bthd")
                      .equal(single.quantizer(x.narrow(1, 0, t + 1), "bthd")))
          << test.cfg;
    }
  }
}

TEST_F(Codes, MeanWhatTheHeaderSays) {
  const auto codes = [](const std::string& cfg, const Tensor& x) {
    return encode(Single(cfg).quantizer, x);
  };
  const auto bytes = [](const Tensor& t) {
    const Tensor raw = t.view(at::kByte).flatten().to(at::kInt);
    return std::vector<int>(
        raw.data_ptr<int>(), raw.data_ptr<int>() + raw.numel());
  };
  const Tensor x = torch::tensor({1.0f, -2.0f, 6.0f, -0.5f});
  Encoded e = codes("{num_bits: 4, constant_amax: 3.5}", x);
  EXPECT_EQ(bytes(e.codes), (std::vector{0xc2, 0xf7}));
  EXPECT_TRUE(e.scale_divides && e.scale.item<float>() == 2);
  e = codes("{qscheme: affine, unsigned: true, scale: 0.5, zero_point: 9}", x);
  EXPECT_EQ(bytes(e.codes), (std::vector{11, 5, 21, 8}));
  EXPECT_TRUE(!e.scale_divides && e.scale.item<float>() == 0.5);
  EXPECT_EQ(bytes(e.zero_point), std::vector{9});
  e = codes("{num_bits: e4m3, use_constant_amax: true}", x);
  EXPECT_EQ(bytes(e.codes), bytes(x.to(at::kFloat8_e4m3fn)));
  const std::string mx =
      "block_sizes: {-1: 32, type: dynamic, scale_bits: e8m0}}";
  e = codes("{num_bits: e2m1, " + mx, x * 4);
  EXPECT_EQ(bytes(e.codes), (std::vector{0xc2, 0x97}));
  EXPECT_EQ(bytes(e.scale), std::vector{129});
  e = codes("{" + mx, x);
  EXPECT_STREQ(
      c10::toString(e.scale.scalar_type()),
      is_torch_from(7) ? "Float8_e8m0fnu" : "Byte");
  const Tensor scale = e.scale.to(at::kFloat);
  EXPECT_BITS(e.codes * (is_torch_from(7) ? scale : (scale - 127).exp2()), x);
}

TEST_F(Codes, AreContiguousInTheCallersOrder) {
  const Tensor x = keys().transpose(1, 2);
  for (const Case& test : cases()) {
    for (const char* layout : {"", "bthd"}) {
      const Single single(test.cfg, {x}, layout);
      const Encoded encoded = encode(single.quantizer, x, layout);
      EXPECT_TRUE(
          encoded.codes.is_contiguous() && encoded.scale.is_contiguous() &&
          decode(single.quantizer, encoded, layout).is_contiguous())
          << test.cfg;
    }
  }
}

TEST_F(Codes, KeepNanWhereTheFormatOrItsScaleCan) {
  for (const char* cfg :
       {"{num_bits: e4m3}",
        "{num_bits: e5m2}",
        "{qscheme: affine, block_sizes: {-1: 32, type: dynamic}}",
        "{qscheme: affine, block_sizes: {-1: 32, type: dynamic, scale_bits: "
        "e5m10}}"}) {
    const Single single(cfg, {keys()});
    for (const torch::Dtype dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
      const Tensor x = keys().to(dtype);
      x[0][1][4][7] = NAN;
      const Tensor is_nan = single.quantizer(x).isnan();
      on_every_path([&](const PutOnPath& place) {
        const Tensor y =
            decode(single.quantizer, encode(single.quantizer, place(x)));
        EXPECT_TRUE(is_nan.any().item<bool>() && y.isnan().cpu().equal(is_nan))
            << cfg << dtype;
      });
    }
  }
}

TEST_F(Codes, SayWhyThereAreNone) {
  const Tensor x = torch::randn({2, 4});
  const auto codes = [&](const std::string& cfg, const Tensor& t) {
    return encode(Single(cfg, {x}).quantizer, t);
  };
  Single off;
  EXPECT_ERROR(encode(off.quantizer, x), "k_bmm_quantizer: it is off");
  EXPECT_ERROR(
      quantize(
          off, Recipe::preset("fp8_kv"), [&] { encode(off.quantizer, x); }),
      "while it observes");
  EXPECT_ERROR(codes("{num_bits: 16}", x), "up to 8 bits");
  EXPECT_ERROR(codes("{num_bits: 4}", x.slice(1, 1)), "even", "3");
  EXPECT_ERROR(codes("{num_bits: 8}", x * NAN), "NaN");
  EXPECT_ERROR(codes("{num_bits: 8}", {}), "float tensor");
  EXPECT_ERROR(codes("{bias: {-2: null, type: dynamic}}", x), "dynamic bias");

  const Single dynamic("{type: dynamic, block_sizes: {-1: null}}");
  const TensorQuantizer& q = dynamic.quantizer;
  const Encoded e = encode(q, x);
  EXPECT_ERROR(encode(q, x, "bd"), "one t and one d");
  EXPECT_ERROR(decode(q, {.codes = x}), "one byte");
  EXPECT_ERROR(decode(q, {.codes = e.codes}), "needs the 'scale'");
  EXPECT_ERROR(decode(q, {e.codes, e.scale.slice(0, 1)}), "[1, 1]", "[2, 1]");
  EXPECT_ERROR(decode(q, {e.codes, e.scale.to(at::kHalf)}), "must be Float");
  EXPECT_EQ(decode(q, {.codes = e.codes.slice(0, 0, 0)}).size(0), 0);
}

TEST_F(Codes, PrefillWritesTheDecodersCodes) {
  const Tensor x = torch::randn({2, 5, 32});
  Model decoder;
  decoder.calibrate(Recipe::preset("8a8w"), x * 2);
  save_state(decoder, path("decoder"));

  AttentionImpl prefill;
  quantize(prefill, Recipe::preset("fp8_qkv"), [&] { prefill.forward(x); });
  const std::string before = summary(prefill);
  const Tensor q_amax = prefill.q_bmm_quantizer.amax();
  EXPECT_ERROR(
      load_scales(prefill, path("decoder")), "lacks q_bmm_quantizer", "rename");
  EXPECT_ERROR(load_scales(prefill, path("decoder"), {"key"}), "matches no");
  EXPECT_EQ(summary(prefill), before);

  load_scales(prefill, path("decoder"), {"[kv]_*", [](const std::string& name) {
                                           return "b." + name;
                                         }});
  EXPECT_BITS(prefill.q_bmm_quantizer.amax(), q_amax);
  save_state(prefill, path("prefill"));
  load_state(prefill, path("prefill"));
  EXPECT_TRUE(contains(summary(prefill), {"min_max, fixed"}));
  unfreeze_observers(prefill);
  prefill.forward(x * 10);

  const Tensor k = keys();
  const Tensor codes = encode(prefill.k_bmm_quantizer, k).codes;
  for (int64_t t = 0; t < k.size(2); ++t) {
    EXPECT_TRUE(encode(decoder.b->k_bmm_quantizer, k.narrow(2, t, 1))
                    .codes.equal(codes.narrow(2, t, 1)));
  }
}

TEST_F(Codes, WhatWouldNotDecodeExactlyIsRefused) {
  const Tensor x = torch::randn({4, 32});
  const Single int8("{num_bits: 8}", {x});
  EXPECT_ERROR(
      decode(int8.quantizer, {.codes = x.to(at::kFloat8_e4m3fn)}),
      "must be Char");
  const Single fixed(
      "{num_bits: e2m1, block_sizes: {-1: 16, scale_bits: e4m3}}", {x});
  EXPECT_ERROR(encode(fixed.quantizer, x), "'type: dynamic'");
}

} // namespace
} // namespace attnquant::test
