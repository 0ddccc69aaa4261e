// The arithmetic: the kernels against the ATen operators, and both against
// values that follow from each format's definition.
#include "support.h"

#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>

#include <random>
#include <set>

namespace attnquant::test {
namespace {

using Formats = Test;

const at::ScalarType kDtypes[] = {at::kFloat, at::kBFloat16, at::kHalf};

const std::string kNvfp4 =
    "num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: e4m3}";

const std::string kHalfScales =
    "block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10}";
/// Its map is still open.
const std::string kSigned =
    "block_sizes: {-1: 24, type: dynamic, signed_scale: true";

std::string mx(const std::string& format) {
  return "num_bits: " + format +
         ", block_sizes: {-1: 32, type: dynamic, scale_bits: e8m0}";
}

/// Every 16-bit pattern, so every tie, subnormal, inf and NaN.
Tensor all_values(at::ScalarType dtype) {
  return at::arange(-32768, 32768).to(at::kShort).view(dtype).view({-1, 32});
}

TEST_F(Formats, KernelsMatchOperatorsOnEvery16BitValue) {
  const std::string configs[] = {
      "num_bits: 8, constant_amax: 3.3",
      "num_bits: 16, constant_amax: 70000",
      "num_bits: 8, constant_amax: 0.00001",
      "num_bits: e4m3, constant_amax: 5.7",
      "num_bits: e5m2, constant_amax: 100000",
      "num_bits: 8, qscheme: affine, scale: 0.03, zero_point: -7",
      "num_bits: 4, type: dynamic, block_sizes: {-1: null}",
      "num_bits: e4m3, type: dynamic, block_sizes: {-1: null}",
      kNvfp4 + ", constant_amax: 9",
      mx("e4m3"),
      mx("e2m1"),
      mx("8"),
      "num_bits: 4, " + kSigned + ", scale_bits: e5m10}",
      "num_bits: 3, " + kSigned + "}",
      "num_bits: 3, levels: gaussian, " + kHalfScales,
      "num_bits: 4, levels: gaussian, block_sizes: {-1: 24, type: dynamic}",
      "num_bits: 8, " + kHalfScales,
      "num_bits: e4m3, " + kHalfScales};
  for (const std::string& cfg : configs) {
    const Single single("{" + cfg + "}");
    for (const Tensor& x :
         {all_values(at::kHalf),
          all_values(at::kBFloat16),
          all_values(at::kBFloat16).to(at::kFloat)}) {
      const Tensor expected = single.quantizer(for_aten(x));
      on_every_path([&](const PutOnPath& place) {
        Tensor actual = single.quantizer(place(x)).cpu();
        // E2M1 gives NaN the largest value, with a sign that means nothing.
        actual = at::where(x.isnan(), actual.copysign(expected), actual);
        EXPECT_BITS(actual, expected) << cfg << " " << x.dtype();
      });
    }
  }
}

TEST_F(Formats, Fp8IsLibTorchsOwnCast) {
  const Tensor x = all_values(at::kHalf).to(at::kFloat);
  const Single e4m3("{num_bits: e4m3, use_constant_amax: true}");
  const Single e5m2("{num_bits: e5m2, constant_amax: 57344}");
  on_every_path([&](const PutOnPath& place) {
    EXPECT_BITS(
        e4m3.quantizer(place(x)),
        x.clamp(-448, 448).to(at::kFloat8_e4m3fn).to(at::kFloat));
    // Its scale, (1 / 57344) * 57344, is 1 in float32.
    EXPECT_BITS(
        e5m2.quantizer(place(x)),
        x.clamp(-57344, 57344).to(at::kFloat8_e5m2).to(at::kFloat));
  });
}

TEST_F(Formats, FixedScaleIsLibTorchsFakeQuantize) {
  const Tensor x = at::randn({3, 50}) * 4;
  const Single single(
      "{num_bits: 8, unsigned: true, qscheme: affine, scale: 0.04, "
      "zero_point: 100, pass_through_bwd: false}");
  const Tensor ours = x.clone().requires_grad_();
  const Tensor theirs = x.clone().requires_grad_();
  const Tensor actual = single.quantizer(ours);
  const Tensor expected =
      at::fake_quantize_per_tensor_affine(theirs, 0.04, 100, 0, 255);
  EXPECT_BITS(actual, expected);
  (actual + expected).sum().backward();
  EXPECT_BITS(ours.grad(), theirs.grad());
}

/// Random formats, granularities and extras, on random strided views.
class RandomCase {
 public:
  explicit RandomCase(int seed) : random_(seed) {}

  std::string cfg() {
    const std::string format = pick<std::string>(
        {"num_bits: 8",
         "num_bits: 3, narrow_range: true",
         "num_bits: e4m3",
         "num_bits: e2m1",
         "num_bits: 8, qscheme: affine",
         "num_bits: 16, qscheme: symmetric"});
    const std::string groups = pick<std::string>(
        {"axis: null",
         "axis: 1",
         "axis: -1",
         "axis: [1, 3]",
         "axis: [0, 2]",
         "block_sizes: {-1: null}",
         "block_sizes: {-2: null}",
         "block_sizes: {-1: 16}",
         "block_sizes: {-2: 4}",
         "block_sizes: {-1: 24, -2: 2}",
         "block_sizes: {-1: 32, type: dynamic}"});
    return "{" +
           pick<std::string>(
               {format + ", " + groups,
                format + ", " + groups,
                format + ", " + groups,
                format + ", " + kHalfScales,
                "num_bits: 4, " + kSigned +
                    pick<std::string>(
                        {"}", ", -2: 3}", ", scale_bits: e5m10}"}),
                pick<std::string>({"num_bits: 2", "num_bits: 3"}) +
                    ", levels: gaussian, block_sizes: {type: dynamic, " +
                    pick<std::string>(
                        {"-1: 24}",
                         "-1: 16, -2: 3}",
                         "-1: 64, scale_bits: e5m10}"}),
                kNvfp4,
                mx(pick<std::string>({"e2m1", "e3m2", "8"})),
                "num_bits: e2m1, block_sizes: {-1: 16, scale_bits: e4m3}"}) +
           pick<std::string>({"", ", type: dynamic"}) +
           pick<std::string>(
               {"",
                "",
                ", bias: {-2: null, -4: null, method: max_min}",
                ", bias: {-1: null, type: dynamic, method: max_min}"}) +
           pick<std::string>(
               {"",
                "",
                ", rotate: true",
                ", rotate: {enable: true, mode: rotate_back}"}) +
           "}";
  }

  Tensor input(int64_t tokens) {
    std::vector<int64_t> order{0, 1, 2, 3};
    std::shuffle(order.begin(), order.end() - pick({0, 1, 1}), random_);
    const std::vector<int64_t> sizes{
        pick({1, 2}),
        pick({1, 3}),
        tokens,
        pick({1, 8, 33, 34, 64, 80, 100, 128})};
    std::vector<int64_t> strides(4);
    int64_t stride = pick({1, 1, 1, 2});
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      strides[*axis] = stride;
      stride *= sizes[*axis] + pick({0, 0, 3});
    }
    strides[pick({0, 1, 3})] *= pick({1, 1, 1, 1, 0});
    return (at::randn({stride + 1}) * 3 + 1)
        .to(kDtypes[pick({0, 1, 2})])
        .as_strided(sizes, strides, 1);
  }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 private:
  std::mt19937 random_;
};

void check_against_operators(const std::string& cfg, const Tensor& x) {
  SCOPED_TRACE(c10::str(cfg, x.dtype(), x.sizes(), x.strides()));
  const Tensor before = x.clone();
  const Tensor expected =
      Single(cfg, {for_aten(x * 0.8)}).quantizer(for_aten(x));
  on_every_path([&](const PutOnPath& place) {
    EXPECT_BITS(Single(cfg, {place(x * 0.8)}).quantizer(place(x)), expected);
  });
  EXPECT_BITS(x, before);
}

TEST_F(Formats, PartsCombineOnAnyStrides) {
  for (int seed = 0; seed < 600 && !HasFailure(); ++seed) {
    RandomCase random(seed);
    const std::string cfg = random.cfg();
    check_against_operators(cfg, random.input(random.pick({1, 5, 19})));
  }
}

TEST_F(Formats, ExactTokensCombineOnAnyStrides) {
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    RandomCase random(seed);
    std::string cfg = random.cfg();
    if (recipe_for_all(cfg).rules()[0].cfg->dynamic) {
      cfg.insert(1, "keep_first: 1, keep_last: 2, ");
      check_against_operators(cfg, random.input(random.pick({4, 5, 19})));
    }
  }
}

TEST_F(Formats, ThreadsDivideLargeInputs) {
  const int threads = at::get_num_threads();
  at::set_num_threads(3);
  for (int seed = 0, checked = 0; checked < 24 && !HasFailure(); ++seed) {
    RandomCase random(seed);
    const std::string cfg = random.cfg();
    if (const Tensor x = random.input(701); x.numel() > (1 << 17)) {
      SCOPED_TRACE(c10::str(cfg, x.dtype(), x.sizes(), x.strides()));
      const Single single(cfg, {x});
      const Tensor threaded = single.quantizer(x);
      at::set_num_threads(1);
      EXPECT_BITS(threaded, Single(cfg, {x}).quantizer(x));
      at::set_num_threads(3);
      ++checked;
    }
  }
  at::set_num_threads(threads);
}

TEST_F(Formats, TheOperatorsNeverReadAValueBack) {
  static std::set<std::string> called;
  const at::RecordFunctionCallback record(
      [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
        called.insert(op.name());
        return nullptr;
      });
  for (int seed = 0; seed < 200; ++seed) {
    RandomCase random(seed);
    const std::string cfg = random.cfg();
    const Tensor x = for_aten(random.input(5));
    const Single single(cfg, {x});
    const at::CallbackHandle handle = at::addThreadLocalCallback(record);
    single.quantizer(x);
    at::removeCallback(handle);
  }
  EXPECT_TRUE(called.contains("aten::round"));
  // On a GPU, these are the operators that make the host wait.
  for (const char* op :
       {"item", "_local_scalar_dense", "nonzero", "masked_select", "equal"}) {
    EXPECT_FALSE(called.contains(std::string("aten::") + op)) << op;
  }
}

TEST_F(Formats, ACallAllocatesOnlyItsOutput) {
  struct Counter : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
      total += bytes;
      return inner->allocate(bytes);
    }
    void copy_data(void* to, const void* from, size_t bytes) const override {
      inner->copy_data(to, from, bytes);
    }
    c10::Allocator* inner = c10::GetCPUAllocator();
    std::atomic<size_t> total = 0;
  };
  static Counter counter;
  const Tensor keys =
      at::randn({1, 64, 3, 4, 128}).select(2, 1).transpose(1, 2);
  for (const std::string& name : Recipe::preset_names()) {
    Single single;
    warnings_of([&] {
      quantize(single, Recipe::preset(name), [&] { single.quantizer(keys); });
    });
    counter.total = 0;
    c10::SetCPUAllocator(&counter);
    single.quantizer(keys);
    c10::SetCPUAllocator(counter.inner);
    EXPECT_EQ(counter.total, keys.nbytes()) << name;
  }
}

TEST_F(Formats, SaturatesAndKeepsZeros) {
  on_every_path([&](const PutOnPath& place) {
    const Single cast("{num_bits: e4m3, use_constant_amax: true}");
    EXPECT_EQ(cast.quantizer(place(at::full({1}, 1000.0))).item<float>(), 448);
    const Tensor zeros = at::zeros({2, 64});
    for (const std::string& cfg :
         {kNvfp4,
          mx("e2m1"),
          mx("8"),
          std::string("num_bits: 8"),
          std::string("num_bits: 8, qscheme: affine"),
          std::string("num_bits: 8, calibrator: entropy"),
          std::string(
              "num_bits: e4m3, block_sizes: {-1: 16, type: dynamic}")}) {
      const Single single("{" + cfg + "}", {place(zeros)});
      EXPECT_BITS(single.quantizer(place(zeros)), zeros) << cfg;
    }
  });
}

TEST_F(Formats, MxScalesIgnoreNanAndKeepInf) {
  const Tensor x = at::tensor({NAN, 3.0f, INFINITY, 3.0f}).view({2, 2});
  on_every_path([&](const PutOnPath& place) {
    EXPECT_BITS(
        Single("{" + mx("e4m3") + "}").quantizer(place(x)).flatten(),
        at::tensor({NAN, 3.0f, INFINITY, 0.0f}));
    EXPECT_BITS(
        Single("{" + mx("e2m1") + "}").quantizer(place(x)).flatten().abs(),
        at::tensor({3.0f, 3.0f, INFINITY, 0.0f}));
  });
}

TEST_F(Formats, NoBlockCrossesATokenOrAHead) {
  for (const int64_t channels : {80, 100, 192}) {
    const Tensor x = at::randn({1, 2, 3, channels}) * at::rand({2, 3, 1}) * 50;
    for (const std::string& cfg :
         {mx("e2m1"),
          mx("e4m3") + ", rotate: true",
          kNvfp4 + ", constant_amax: 99",
          std::string("num_bits: 4, block_sizes: {-1: 64, type: dynamic}")}) {
      const Single single("{" + cfg + "}");
      std::vector<Tensor> tokens;
      for (const Tensor& token : x.view({6, 1, channels}).unbind()) {
        tokens.push_back(single.quantizer(token));
      }
      EXPECT_BITS(single.quantizer(x), at::stack(tokens).view_as(x)) << cfg;
    }
  }
}

TEST_F(Formats, RotationIsSylvestersHadamardMatrix) {
  Tensor matrix = at::ones({1, 1});
  while (matrix.size(0) < 16) {
    matrix = at::kron(at::tensor({1.f, 1.f, 1.f, -1.f}).view({2, 2}), matrix);
  }
  const Tensor x = at::randn({3, 80});
  const Tensor rotated = x.view({-1, 16}).matmul(matrix / 4).view_as(x);
  const std::string fine = "{num_bits: 16, type: dynamic, rotate: ";
  EXPECT_TRUE(Single(fine + "true}").quantizer(x).allclose(rotated, 0, 1e-3));
  EXPECT_TRUE(Single(fine + "{enable: true, mode: rotate_back}}")
                  .quantizer(x)
                  .allclose(x, 0, 1e-3));
  EXPECT_ERROR(
      Single(fine + "{enable: true, block_size: 32}}").quantizer(x),
      "k_bmm_quantizer",
      "32 do not divide 80");

  const Tensor leaf = x.clone().requires_grad_();
  Single(fine + "true}").quantizer(leaf).backward(x);
  EXPECT_TRUE(leaf.grad().allclose(rotated, 0, 1e-5));
}

TEST_F(Formats, RotatingQAndKKeepsTheScores) {
  Model model;
  const Tensor x = at::randn({2, 6, 32});
  const Tensor expected = model.forward(x);
  Recipe recipe = Recipe::preset("nvfp4_rotate_kv");
  recipe.adjust([](const std::string&, Setting& setting) {
    setting.cfg = {.num_bits = 16, .rotate = setting.cfg.rotate};
  });
  model.calibrate(recipe, x);
  EXPECT_FALSE(model.a->q_bmm_quantizer.is_enabled());
  EXPECT_FALSE(model.a->q_bmm_quantizer(x).allclose(x));
  EXPECT_TRUE(model.forward(x).allclose(expected, 0, 1e-3));
}

TEST_F(Formats, BiasOrChannelScalesRecoverAnOffsetChannel) {
  Tensor x = at::randn({2, 2, 64, 32});
  x.select(-1, 0) += 500;
  const auto error = [&](const std::string& cfg) {
    const Tensor y = Single("{" + cfg + "}", {x}).quantizer(x);
    return (y - x).slice(-1, 1).square().mean().item<float>();
  };
  const std::string bias = ", bias: {-2: null, -4: null}";
  EXPECT_GT(error("num_bits: 8"), 0.5);
  EXPECT_LT(error("num_bits: 8" + bias), 1e-3);
  EXPECT_LT(error("num_bits: 8, axis: -1"), 1e-3);
  EXPECT_LT(error(kNvfp4 + bias), error(kNvfp4) / 10);
}

TEST_F(Formats, OutputHasTheDtypeAndOrderOfItsInput) {
  const Tensor x = at::randn({2, 3, 4, 16});
  const Single single("{num_bits: e4m3, bias: {-2: null, -4: null}}", {x});
  for (const auto dtype : {at::kBFloat16, at::kHalf, at::kDouble}) {
    EXPECT_EQ(single.quantizer(x.to(dtype)).scalar_type(), dtype);
  }
  const Tensor transposed = x.mT().contiguous().mT();
  on_every_path([&](const PutOnPath& place) {
    EXPECT_EQ(
        single.quantizer(place(transposed)).strides(), transposed.strides());
  });
}

TEST_F(Formats, LayoutsNameTheAxes) {
  const Tensor x = at::randn({2, 3, 5, 16});
  const Single token("{num_bits: 4, type: dynamic, block_sizes: {-1: null}}");
  const Tensor y = token.quantizer(x);
  using View = std::function<Tensor(const Tensor&)>;
  const std::pair<const char*, View> layouts[] = {
      {"...dt", [](const Tensor& t) { return t.mT(); }},
      {"bthd", [](const Tensor& t) { return t.transpose(1, 2); }},
      {"t...d", [](const Tensor& t) { return t.movedim(2, 0); }},
      {"bdt", [](const Tensor& t) { return t.flatten(0, 1).mT(); }},
      {"thd", [](const Tensor& t) { return t[0].transpose(0, 1); }},
      {"bbtd", [](const Tensor& t) { return t; }},
      {"bdt|bthd", [](const Tensor& t) { return t[0].mT(); }},
      {"bdt|bthd", [](const Tensor& t) { return t.transpose(1, 2); }},
      {"bd", [](const Tensor& t) { return t.flatten(0, 2); }},
      {"btdd", [](const Tensor& t) { return t[0].unflatten(-1, {4, 4}); }},
      {"dbtd", [](const Tensor& t) {
         return t[0].unflatten(-1, {2, 8}).movedim(2, 0);
       }}};
  for (const auto& [layout, view] : layouts) {
    const Tensor actual = token.quantizer(view(x).contiguous(), layout);
    EXPECT_BITS(actual, view(y)) << layout;
  }
  EXPECT_TRUE(token.quantizer(x, "bthd").is_contiguous());
  EXPECT_ERROR(token.quantizer(x, "btd"), "k_bmm_quantizer", "rank 4");
  EXPECT_ERROR(token.quantizer(x, "dt|btd"), "dt|btd", "rank 4");
  EXPECT_ERROR(token.quantizer(x, "bhtx"), "only b, h, t, d");
  EXPECT_ERROR(token.quantizer(x, "...t...d"), "one \"...\"");
}

TEST_F(Formats, BiasIsPerHeadOnlyWhereThereAreHeads) {
  using Sizes = std::vector<int64_t>;
  const auto bias_shape = [](const Sizes& sizes, const char* layout) {
    const Single single(
        "{num_bits: e4m3, bias: {-2: null, -4: null}}",
        {at::randn(sizes)},
        layout);
    return single.quantizer.bias().sizes().vec();
  };
  EXPECT_EQ(bias_shape({2, 3, 5, 8}, ""), Sizes({1, 3, 1, 8}));
  EXPECT_EQ(bias_shape({2, 3, 8, 5}, "...dt"), Sizes({1, 3, 1, 8}));
  EXPECT_EQ(bias_shape({2, 4, 3, 5, 8}, ""), Sizes({1, 1, 3, 1, 8}));
  EXPECT_EQ(bias_shape({2, 3, 5, 8}, "bbtd"), Sizes({1, 1, 1, 8}));
  EXPECT_EQ(bias_shape({6, 5, 8}, ""), Sizes({1, 1, 8}));
  EXPECT_EQ(bias_shape({5, 3, 8}, "thd"), Sizes({3, 1, 8}));
  EXPECT_EQ(bias_shape({5, 8}, ""), Sizes({1, 8}));
  EXPECT_EQ(bias_shape({2, 8}, "bd"), Sizes({1, 1, 8}));
}

TEST_F(Formats, InputsThatDoNotFitAreNamed) {
  const Tensor x = at::randn({1, 2, 4, 32});
  EXPECT_ERROR(Single("{axis: 4}", {x}), "k_bmm_quantizer", "axis 4");
  EXPECT_ERROR(
      Single("{block_sizes: {-1: 16}}", {x}).quantizer(x.slice(2, 1)),
      "k_bmm_quantizer",
      "[1, 2, 4, 2]",
      "dynamic");
  EXPECT_ERROR(Single("{axis: 1}", {x, x.slice(1, 1)}), "[1, 2, 1, 1]");
  EXPECT_ERROR(Single("{axis: 1}", {x.to(at::kInt)}), "not a float");
  EXPECT_ERROR(Single("{unsigned: true}", {x}), "negative");
  EXPECT_ERROR(Single("{unsigned: true}", {x.abs()}).quantizer(x), "negative");

  const Tensor empty = x.slice(2, 0, 0);
  EXPECT_TRUE(Single("{axis: 1}", {x}).quantizer(empty).is_same(empty));
}

} // namespace
} // namespace attnquant::test
