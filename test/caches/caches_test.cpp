// Runs each model as written, rewritten at the product, and rewritten with
// --pack. Fake quantization at the product is the reference for the last.
#include "models/generator.h"
#include "same_state.h"

#include <attnquant/attnquant.h>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <optional>
#include <set>

namespace as_written {
Catalog catalog();
}
namespace at_product {
Catalog catalog();
}
namespace packed {
Catalog catalog();
}

namespace {

using attnquant::CacheUsage;
using attnquant::Placement;
using attnquant::Recipe;

constexpr int64_t kPrompt = 96, kNewTokens = 14;

struct Case {
  std::string name;
  /// Of one layer's cache.
  int64_t heads = kKvHeads;
  /// How many of the batch's sequences differ at the end.
  int64_t sequences = kBatch;
  Between between = {};
  bool is_packed = true;
  bool is_bfloat16 = false;
  /// It drops tokens beyond `kTightCapacity`.
  bool has_window = false;
  bool reads_unwritten_rows = false;
  /// A model that computes the same, if this one cannot be the reference.
  std::string twin = {};
};

std::ostream& operator<<(std::ostream& stream, const Case& kind) {
  return stream << kind.name;
}

const Case kCases[] = {
    {.name = "moved_pointer", .heads = kHeads},
    {.name = "foreign_handles", .heads = kHeads},
    {.name = "captured_vectors", .heads = kHeads},
    {.name = "encoder_memory", .heads = kHeads},
    {.name = "optional_tuple", .heads = kHeads},
    {.name = "returned_struct"},
    {.name = "transposed_keys", .heads = kHeads},
    {.name = "folded_after_cache", .heads = kHeads},
    {.name = "cache_by_pointer"},
    {.name = "no_heads", .heads = 1},
    {.name = "struct_by_reference", .heads = kHeads},
    {.name = "stacked_pair"},
    {.name = "cloned_past", .heads = kHeads},
    {.name = "tokens_first"},
    {.name = "copied_handles"},
    {.name = "views_of_layers"},
    {.name = "grown_by_zeros", .is_bfloat16 = true},
    {.name = "transported", .between = {.tiles_heads = true}},
    {.name = "whole_buffer", .reads_unwritten_rows = true},
    {.name = "doubled_buffer"},
    {.name = "shifted_window", .heads = kHeads, .has_window = true},
    // Its two products see different heads, and so cannot share a mean.
    {.name = "back_ends::Sdpa", .twin = "back_ends::Eager"},
    {.name = "back_ends::Eager"},
    {.name = "one_buffer"},
    {.name = "products::Interleaved"},
    {.name = "products::SelectedHeads"},
    {.name = "products::RepeatedOnNewAxis"},
    {.name = "products::ExpandedHead", .heads = 1},
    {.name = "products::BroadcastHead", .heads = 1},
    {.name = "products::GroupedEinsum"},
    {.name = "products::RepeatedAndFolded"},
    {.name = "products::ScaledKeys",
     .heads = kHeads,
     .between = {.key_factor = 0.125}},
    {.name = "einsum_tokens_first", .heads = kHeads},
    {.name = "reordered_beams", .sequences = 1},
    {.name = "sliding_window", .has_window = true},
    {.name = "self_or_cross", .heads = kHeads},
    {.name = "unseen_writer::Grown"},
    {.name = "unseen_writer::Preallocated"},
    {.name = "joined_heads", .is_packed = false},
    {.name = "paged_slots", .is_packed = false},
    {.name = "paged_blocks", .is_packed = false},
};

struct Preset {
  const char* name;
  int64_t code_bits;
  /// Of float32's bytes, with scales, exact tokens and spare room.
  double share;
};

// At about 100 tokens, exact ones are a third of what int4_kv takes.
constexpr Preset kPresets[] = {
    {"int8_per_token_kv", 8, 0.32},
    {"int8_kv", 8, 0.30},
    {"int4_kv", 4, 0.25},
    {"int3_kv", 3, 0.25}};

std::shared_ptr<Generator> make(
    const Catalog& catalog, const std::string& name) {
  torch::manual_seed(1);
  return catalog.at(name)();
}

Steps make_steps(uint64_t seed, int64_t prompt, int64_t new_tokens) {
  torch::manual_seed(seed);
  // Large enough for uneven weights, and with a mean for int4_kv to remove.
  const Tensor all =
      2 * torch::randn({kBatch, prompt + new_tokens, kWidth}) + 1;
  Steps steps{all.narrow(1, 0, prompt)};
  for (int64_t i = 0; i < new_tokens; ++i) {
    steps.push_back(all.narrow(1, prompt + i, 1));
  }
  return steps;
}

/// The second is shorter than the exact tokens, and meets what the first left.
std::vector<Steps> sequences() {
  return {make_steps(2, kPrompt, kNewTokens), make_steps(3, 5, 8)};
}

void append_floats(OpenCache& cache) {
  constexpr int64_t kTokens = 2;
  torch::manual_seed(4);
  for (Tensor* held : {&cache.keys, &cache.values}) {
    const Tensor rows = torch::randn({kBatch, kKvHeads, kTokens, kChannels});
    if (held->size(2) == cache.length) {
      *held = torch::cat({*held, rows}, 2);
    } else {
      held->narrow(2, cache.length, kTokens).copy_(rows);
    }
  }
  cache.length += kTokens;
}

struct Step {
  Tensor output;
  CacheUsage usage;
};

/// `hides_unwritten_rows` is for a product that would take them for tokens.
std::vector<Step> run(
    Generator& model, const Steps& steps, bool hides_unwritten_rows = false) {
  std::vector<Step> results;
  std::optional<attnquant::TokenMask> written;
  const auto prepare = [&](size_t step) {
    if (hides_unwritten_rows) {
      written.emplace(
          torch::arange(kCapacity).lt(steps[0].size(1) + int64_t(step)),
          "*[kv]_bmm_quantizer");
    }
  };
  prepare(0);
  model.generate(steps, [&](const Tensor& output) {
    results.push_back({output, attnquant::cache_usage(model)});
    prepare(results.size());
    for (const auto& layer : model.children()) {
      auto* cache = dynamic_cast<OpenCache*>(layer.get());
      if (cache && results.size() == 3) {
        append_floats(*cache);
      }
    }
  });
  EXPECT_EQ(results.size(), steps.size());
  return results;
}

void calibrate(Generator& model, const Recipe& recipe) {
  attnquant::quantize(model, recipe, [&] { run(model, make_steps(5, 24, 2)); });
}

double distance(const Tensor& actual, const Tensor& expected) {
  const Tensor exact = expected.to(torch::kDouble);
  return ((actual - exact).norm() / exact.norm()).item<double>();
}

/// By sequence.
using Runs = std::vector<std::vector<Step>>;

Runs run_all(Generator& model, bool hides_unwritten_rows = false) {
  Runs runs;
  for (const Steps& steps : sequences()) {
    runs.push_back(run(model, steps, hides_unwritten_rows));
  }
  return runs;
}

/// A tolerance of zero asks for the same bits.
void expect_outputs(
    const Runs& actual, const Runs& expected, double tolerance) {
  for (size_t sequence = 0; sequence < expected.size(); ++sequence) {
    for (size_t i = 0; i < expected[sequence].size(); ++i) {
      const Tensor& a = actual[sequence][i].output;
      const Tensor& b = expected[sequence][i].output;
      ASSERT_TRUE(tolerance == 0 ? a.equal(b) : distance(a, b) <= tolerance)
          << "off by " << distance(a, b) << " in sequence " << sequence
          << ", step " << i;
    }
  }
}

void expect_fused_steps(const std::vector<Step>& steps) {
  for (size_t i = 1; i < steps.size(); ++i) {
    const CacheUsage &before = steps[i - 1].usage, &after = steps[i].usage;
    ASSERT_EQ(after.decoded_calls, before.decoded_calls) << "step " << i << '\n'
                                                         << before << after;
    ASSERT_GT(after.fused_calls, before.fused_calls) << "step " << i;
  }
}

class Warnings : c10::WarningHandler {
 public:
  std::string text;

 private:
  void process(const c10::Warning& warning) override {
    text += warning.msg() + '\n';
  }

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

class Cache : public testing::TestWithParam<Case> {
 protected:
  /// Fake quantization at the product, from the state of `model`.
  Runs reference(const Generator& model, const Recipe& recipe) const {
    const auto product =
        make(at_product::catalog(), kind.twin.empty() ? kind.name : kind.twin);
    const auto run_under = [&](const Recipe& recipe) {
      const Warnings of_unreached_overloads;
      calibrate(*product, recipe);
      copy_statistics(model, *product, kind.between);
      return run_all(*product, kind.reads_unwritten_rows);
    };
    Runs runs = run_under(recipe);
    if (kind.has_window) {
      // Once the first token is gone, the product would keep another exact.
      const Runs later = run_under(Recipe(recipe).adjust(
          [](const std::string&, attnquant::Setting& setting) {
            setting.cfg.keep_first = 0;
          }));
      constexpr int64_t kFitting = kTightCapacity - kPrompt + 1;
      std::copy(
          later[0].begin() + kFitting,
          later[0].end(),
          runs[0].begin() + kFitting);
    }
    return runs;
  }

  void expect_usage(
      const Generator& model, const Runs& runs, const Preset& preset) const {
    const CacheUsage& usage = runs[0].back().usage;
    if (!kind.is_packed) {
      EXPECT_EQ(usage.bytes, 0);
      return;
    }
    std::ranges::for_each(runs, expect_fused_steps);
    const int64_t layers = std::ssize(attnquant::named_quantizers(model)) / 3;
    const int64_t values =
        2 * layers * kind.sequences * kind.heads * kPrompt * kChannels;
    const int64_t float_size = kind.is_bfloat16 ? 2 : 4;
    ASSERT_GE(usage.float_bytes, values * float_size) << usage;
    EXPECT_GE(usage.bytes, values * preset.code_bits / 8) << usage;
    EXPECT_LE(usage.bytes, preset.share * 4 * usage.float_bytes / float_size)
        << usage;
  }

  const Case& kind = GetParam();
};

TEST_P(Cache, GivesWhatFakeQuantizationGives) {
  at::set_num_threads(1);
  const torch::NoGradGuard no_gradient;
  const Runs floats = run_all(*make(as_written::catalog(), kind.name));
  expect_outputs(run_all(*make(at_product::catalog(), kind.name)), floats, 0);

  for (const bool is_inference : {false, true}) {
    SCOPED_TRACE(is_inference ? "inference mode" : "no-grad mode");
    const auto model = make(packed::catalog(), kind.name);
    for (const auto& [name, quantizer] : attnquant::named_quantizers(*model)) {
      if (!name.ends_with("q_bmm_quantizer")) {
        ASSERT_EQ(quantizer.placement() == Placement::kPacked, kind.is_packed)
            << name;
      }
    }
    std::optional<c10::InferenceMode> inference;
    if (is_inference) {
      inference.emplace();
    }
    const Warnings warnings;
    expect_outputs(run_all(*model), floats, 0);
    for (const Preset& preset : kPresets) {
      SCOPED_TRACE(preset.name);
      const Recipe recipe = Recipe::preset(preset.name);
      calibrate(*model, recipe);
      const Runs expected = reference(*model, recipe);
      const Runs actual = run_all(*model);
      expect_outputs(actual, expected, kind.is_bfloat16 ? 2e-2 : 1e-3);
      // Floats would not pass. In bfloat16 only the bytes show that for int8.
      EXPECT_GT(
          distance(floats[0].back().output, expected[0].back().output), 2e-3);
      expect_usage(*model, actual, preset);
    }
    attnquant::reset_quantizers(*model);
    expect_outputs(run_all(*model), floats, 0);
    EXPECT_EQ(warnings.text, "");
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, Cache, testing::ValuesIn(kCases), [](const auto& info) {
      std::string name = info.param.name;
      std::ranges::replace(name, ':', '_');
      return name;
    });

TEST(Report, RemarksOnExactlyTheCachesThatStayAtTheProduct) {
  std::set<std::string> expected, remarked;
  for (const Case& kind : kCases) {
    if (!kind.is_packed) {
      expected.insert(kind.name + ".h");
    }
  }
  const auto report = nlohmann::json::parse(std::ifstream(ATTNQUANT_REPORT));
  for (const auto& finding : report.at("findings")) {
    if (finding.at("id") == "kv-at-product") {
      remarked.insert(finding.at("file").get<std::string>());
    }
  }
  EXPECT_EQ(remarked, expected);
}

TEST(Kernel, RawAccessIsAnErrorThatNamesUnpack) {
  const torch::NoGradGuard no_gradient;
  const auto model = make(packed::catalog(), "back_ends::Kernel");
  const auto original = make(as_written::catalog(), "back_ends::Kernel");
  expect_outputs(run_all(*model), run_all(*original), 0);
  calibrate(*model, Recipe::preset("int8_kv"));
  try {
    run(*model, sequences()[0]);
    FAIL() << "the kernel read a packed tensor";
  } catch (const c10::Error& error) {
    EXPECT_NE(error.msg().find("unpack"), std::string::npos) << error.msg();
  }
}

TEST(Translator, BeamSearchGivesTheTokensOfFakeQuantization) {
  const c10::InferenceMode inference;
  const auto original = make(as_written::catalog(), "translator");
  const auto product = make(at_product::catalog(), "translator");
  const auto model = make(packed::catalog(), "translator");
  expect_outputs(run_all(*model), run_all(*original), 0);
  int64_t changed_by_rounding = 0;
  for (const Preset& preset : kPresets) {
    calibrate(*model, Recipe::preset(preset.name));
    calibrate(*product, Recipe::preset(preset.name));
    copy_statistics(*model, *product, {});
    for (uint64_t seed = 10; seed < 12; ++seed) {
      SCOPED_TRACE(c10::str(preset.name, ", seed ", seed));
      const Steps steps = make_steps(seed, 24, 19);
      const auto actual = run(*model, steps);
      const Tensor expected = run(*product, steps).back().output;
      EXPECT_TRUE(actual.back().output.equal(expected))
          << actual.back().output << '\n'
          << expected;
      const CacheUsage &first = actual[0].usage, &last = actual.back().usage;
      EXPECT_EQ(last.decoded_calls, first.decoded_calls) << last;
      // Both kinds of attention, in every layer and step.
      EXPECT_GE(last.fused_calls - first.fused_calls, 2 * kLayers * 19);
      changed_by_rounding +=
          !expected.equal(run(*original, steps).back().output);
    }
  }
  EXPECT_GT(changed_by_rounding, 0);
}

} // namespace
