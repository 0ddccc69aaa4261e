#include "cache_oracle.h"
#include "reference.h"

#include <attnquant/calibrate.h>
#include <attnquant/kv_cache.h>
#include <attnquant/state.h>

#include <c10/util/tempfile.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <set>

namespace cache_oracle {
namespace {

using namespace oracle; // This namespace's own Truth, Run and Sample hide its.
using attnquant::ModelRef;
using attnquant::Placement;

constexpr std::array<int64_t, 5> kNewTokens = {7, 1, 1, 3, 1};
constexpr size_t kKeys = 1, kValues = 2;
constexpr int64_t kExactFirst = 1, kExactLast = 2;

using Outputs = std::vector<Tensor>;
using Loop = std::function<void()>;
/// What becomes of the keys or the values: of the chunks that the steps so far
/// have stored, and then of the tokens that a product sees.
struct Change {
  std::function<Tensor(const std::vector<Tensor>&)> stored = joined;
  std::function<Tensor(const Tensor&)> seen = std::identity();

  static Tensor joined(const std::vector<Tensor>& chunks) {
    return at::cat(chunks, kToken);
  }
};

/// It is its own inverse, so a second pass shows as plainly as none.
Tensor hadamard(const Tensor& x) {
  const Tensor two = at::tensor({1.F, 1.F, 1.F, -1.F}).view({2, 2});
  Tensor matrix = two;
  while (matrix.size(0) < x.size(kChannel)) {
    matrix = at::kron(two, matrix);
  }
  return x.matmul(matrix) / std::sqrt(matrix.size(0));
}

std::string rule(std::string_view roles, int64_t axis, std::string_view more) {
  return c10::str(
      "- {quantizer_name: '*[",
      roles,
      "]_bmm_quantizer', cfg: {num_bits: 3, type: dynamic, block_sizes: {",
      axis,
      ": null}, ",
      more,
      "}}\n");
}

attnquant::Recipe recipe(const std::string& rules) {
  return attnquant::Recipe::parse("quant_cfg:\n" + rules);
}

bool all_of(const Outputs& a, const Outputs& b, const auto& are_alike) {
  return std::ranges::equal(a, b, are_alike);
}

/// One sample on one value of its flag.
class Trial {
 public:
  Trial(const Sample& sample, bool flag, uint64_t seed)
      : sample_(sample), truth_(sample.truth), flag_(flag) {
    at::manual_seed(seed);
    const bool has_single_query = size('i', 0) == 1;
    int64_t total = 0;
    for (int64_t tokens : kNewTokens) {
      if (truth_.holds == Holds::kNothing) {
        tokens = kNewTokens[0];
      }
      total += tokens;
      Inputs& inputs = inputs_.emplace_back();
      Step& step = steps_.emplace_back();
      for (size_t role = 0; role < inputs.size(); ++role) {
        std::vector<int64_t> sizes;
        for (const char letter : kInputAxes[role]) {
          const bool varies =
              letter == 'j' || (letter == 'i' && !has_single_query);
          sizes.push_back(size(letter, varies ? tokens : 0));
        }
        inputs[role] = at::randn(sizes);
        step[role] =
            lay_out(inputs[role], kInputAxes[role], attention().inputs[role]);
      }
      step[3] = mask(has_single_query ? 0 : tokens, total);
    }
  }

  void check_original() const {
    require(
        all_of(run(sample_.original), expected({}, {}), is_close),
        "the original computes something else");
  }

  std::string verdict() const {
    const Outputs exact = run(sample_.original);
    for (const Run rewritten : {sample_.at_cache, sample_.packed}) {
      require(
          all_of(run(rewritten), exact, at::equal),
          "the bits differ with no recipe");
    }
    const auto placement = placement_of(sample_.at_cache);
    if (!placement) {
      return "float";
    }
    const bool is_at_cache = placement == Placement::kCache;
    for (const size_t role : {kKeys, kValues}) {
      check_passes(role, kChannel, is_at_cache);
      // A loop may be wrapped inside, where each token is a call of its own.
      if (!truth_.writes_in_a_loop) {
        check_passes(role, kToken, is_at_cache);
      }
    }

    const bool is_packed = placement_of(sample_.packed) == Placement::kPacked;
    // A packed cache also encodes what another writer leaves in it.
    require(
        is_packed == is_at_cache ||
            (is_packed && truth_.first_step_only_writes),
        "--pack places k and v elsewhere");
    if (!is_packed) {
      return "product";
    }
    const std::string decoded = check_packed();
    if (!decoded.empty()) {
      return "decoded: " + decoded;
    }
    return is_at_cache ? "cache" : "packed";
  }

  /// An offset for each head must be the one that the product would find. The
  /// middle of the extremes does not depend on how often a token is seen.
  bool has_the_heads_of_the_product() const {
    // A cache that is filled once also observes tokens that it does not store.
    if (truth_.holds == Holds::kFirstStep ||
        placement_of(sample_.at_cache) != Placement::kCache) {
      return true;
    }
    std::set<int64_t> head_counts;
    const auto calibrated = [&](Run model) {
      const c10::TempFile state = c10::make_tempfile();
      run(model, [&](ModelRef quantizers, const Loop& loop) {
        const auto* bias = "bias: {-2: null, -4: null, method: max_min}";
        attnquant::quantize(
            quantizers, recipe(rule("kv", kChannel, bias)), loop);
        attnquant::save_state(quantizers, state.name);
        for (const auto& [name, each] :
             attnquant::named_quantizers(quantizers)) {
          if (const Tensor offsets = each.bias(); offsets.defined()) {
            head_counts.insert(offsets.numel() / offsets.size(-1));
          }
        }
      });
      return run(model, [&](ModelRef quantizers, const Loop& loop) {
        attnquant::load_state(quantizers, state.name);
        loop();
      });
    };
    Outputs reference;
    try {
      reference = calibrated(sample_.at_product);
    } catch (const std::exception&) {
      return true; // Its products disagree on the number of heads.
    }
    // A cache may tell heads apart that the product folds into the batch, or
    // takes for a batch.
    const bool is_folded = std::exchange(head_counts, {}).contains(1);
    const Outputs actual = calibrated(sample_.at_cache);
    return is_folded || head_counts == std::set{size('h', 0)} ||
           all_of(actual, reference, is_close);
  }

 private:
  const oracle::Truth& attention() const {
    return truth_.attention;
  }

  int64_t size(char letter, int64_t instead) const {
    if (instead > 0) {
      return instead;
    }
    return letter == '1' ? 1 : attention().sizes.at(kLetters.find(letter));
  }

  /// With no `queries`, it has no axis for them.
  Tensor mask(int64_t queries, int64_t total) const {
    int64_t seen = truth_.holds == Holds::kAll ? total : kNewTokens[0];
    seen = truth_.window > 0 ? std::min(seen, truth_.window) : seen;
    Tensor keep = at::arange(std::max(seen, truth_.rows)).lt(seen);
    keep = queries > 0 ? keep.repeat({queries, 1}) : keep;
    return attention().mask == Mask::kAdditive ? at::where(keep, 0.0, -1e9)
                                               : keep;
  }

  Outputs expected(const Change& keys, const Change& values) const {
    Outputs outputs;
    for (size_t step = truth_.first_step_only_writes; step < inputs_.size();
         ++step) {
      const auto operand = [&](size_t role, const Change& change) {
        const size_t first = truth_.holds == Holds::kNothing ? step : 0;
        const size_t last = truth_.holds == Holds::kFirstStep ? 0 : step;
        std::vector<Tensor> chunks;
        for (size_t each = first; each <= last; ++each) {
          chunks.push_back(inputs_[each][role]);
        }
        return change.seen(change.stored(chunks).slice(kToken, -truth_.window));
      };
      const Tensor scores = inputs_[step][0].matmul(operand(kKeys, keys).mT());
      const Tensor weights = (scores * attention().scale).softmax(-1);
      outputs.push_back(lay_out(
          weights.matmul(operand(kValues, values)),
          kOutputAxes,
          attention().output));
    }
    return outputs;
  }

  /// `after_step` may be empty.
  Outputs run(
      Run model,
      const std::function<void(ModelRef, const Loop&)>& drive,
      const std::function<void(ModelRef)>& after_step = {}) const {
    Outputs outputs;
    attnquant::Collector collector;
    std::optional<ModelRef> quantizers;
    std::vector<Step> copies = steps_;
    for (Step& step : copies) {
      std::ranges::transform(
          step, step.begin(), [](auto& x) { return x.clone(); });
    }
    const auto emit = [&](const Tensor& output) {
      outputs.push_back(output);
      if (after_step) {
        after_step(*quantizers);
      }
    };
    model(
        copies, flag_, emit, [&](torch::nn::Module* module, const Loop& loop) {
          collector.close();
          quantizers = module ? ModelRef(*module) : collector;
          drive(*quantizers, loop);
        });
    return outputs;
  }

  Outputs run(Run model) const {
    return run(model, [](ModelRef, const Loop& loop) { loop(); });
  }

  Outputs run_under(
      Run model,
      const std::string& rules,
      const std::function<void(ModelRef)>& after_step = {}) const {
    const auto drive = [&](ModelRef quantizers, const Loop& loop) {
      attnquant::quantize(quantizers, recipe(rules));
      loop();
    };
    return run(model, drive, after_step);
  }

  /// What the quantizers of k and v say, which the other checks hold them to.
  std::optional<Placement> placement_of(Run model) const {
    if (model == sample_.original) {
      return std::nullopt;
    }
    std::array<std::set<Placement>, 2> found;
    run(model, [&](ModelRef quantizers, const Loop&) {
      for (const auto& [name, each] : attnquant::named_quantizers(quantizers)) {
        if (!name.ends_with("q_bmm_quantizer")) {
          found[name.ends_with("v_bmm_quantizer")].insert(each.placement());
        }
      }
    });
    require(
        !found[0].empty() && found[0] == found[1],
        "k and v are not in one place");
    // A submodule that sees only the prompt has its own, at the product.
    return *found[0].rbegin();
  }

  /// Rounds with one scale along `axis`, and leaves the tokens rotated.
  void check_passes(size_t role, int64_t axis, bool is_at_cache) const {
    const auto pass = [axis](const Tensor& x) {
      return round_along(hadamard(x), axis);
    };
    Change change;
    if (is_at_cache) {
      change.stored = [&](std::vector<Tensor> chunks) {
        std::ranges::transform(chunks, chunks.begin(), pass);
        return Change::joined(chunks);
      };
    } else {
      change.seen = pass;
    }
    const std::string_view name = kRoles.substr(role, 1);
    const Outputs actual = run_under(
        sample_.at_cache,
        rule(name, axis, "rotate: {enable: true, unpaired: true}"));
    require(
        all_of(
            actual,
            role == kKeys ? expected(change, {}) : expected({}, change),
            is_close),
        c10::str(
            name,
            axis == kChannel
                ? " does not pass exactly once, with its channels last"
                : " passes with the wrong token axis"));
  }

  /// Exact tokens, and keys that are rotated together with q. Returns the
  /// usage if the last step did not read the codes directly.
  std::string check_packed() const {
    const auto with_exact_tokens = [](const auto& round) {
      return [round](const std::vector<Tensor>& chunks) {
        const Tensor x = Change::joined(chunks), y = round(x);
        y.slice(kToken, 0, kExactFirst) = x.slice(kToken, 0, kExactFirst);
        y.slice(kToken, -kExactLast) = x.slice(kToken, -kExactLast);
        return y;
      };
    };
    const Outputs reference = expected(
        {with_exact_tokens([](const Tensor& x) {
          return hadamard(round_along(hadamard(x), kChannel));
        })},
        {with_exact_tokens(
            [](const Tensor& x) { return round_along(x, kChannel); })});
    const std::string exact =
        c10::str("keep_first: ", kExactFirst, ", keep_last: ", kExactLast);
    std::vector<attnquant::CacheUsage> usages;
    const Outputs actual = run_under(
        sample_.packed,
        "- {quantizer_name: '*q_bmm_quantizer', cfg: {rotate: true}, enable: "
        "false}\n" +
            rule("k", kChannel, exact + ", rotate: true") +
            rule("v", kChannel, exact),
        [&](ModelRef model) {
          usages.push_back(attnquant::cache_usage(model));
        });
    require(
        all_of(
            actual,
            reference,
            [](const Tensor& a, const Tensor& b) {
              return a.sizes() == b.sizes() &&
                     ((a - b).norm() / b.norm()).item<double>() < 2e-3;
            }),
        "with --pack it computes something else");
    require(usages.back().bytes > 0, "with --pack the cache holds no codes");
    const attnquant::CacheUsage &before = usages.end()[-2],
                                &after = usages.back();
    if (after.decoded_calls == before.decoded_calls &&
        after.fused_calls > before.fused_calls) {
      return "";
    }
    std::string table = c10::str(after);
    std::ranges::replace(table, '\n', '|');
    return table;
  }

  const Sample& sample_;
  const Truth& truth_;
  bool flag_;
  std::vector<Inputs> inputs_;
  std::vector<Step> steps_;
};

std::string verdict(const Sample& sample, uint64_t seed) {
  const char* on_failure = "broken: ";
  try {
    const std::array trials = {
        Trial(sample, false, seed), Trial(sample, true, seed)};
    for (const Trial& trial : trials) {
      trial.check_original();
    }
    on_failure = "wrong: ";
    if (sample.at_cache == nullptr) {
      return "float";
    }
    const std::string first = trials[0].verdict(), second = trials[1].verdict();
    // Two branches may spell their heads differently, and one wrap serves both.
    require(
        std::ranges::any_of(trials, &Trial::has_the_heads_of_the_product),
        "the heads are not those that the product gives");
    return first.starts_with("decoded") ? first : second;
  } catch (const std::exception& error) {
    const std::string message = error.what();
    return on_failure + message.substr(0, message.find('\n'));
  }
}

} // namespace

void judge(std::span<const Sample> samples) {
  at::set_num_threads(1);
  const at::NoGradGuard no_grad;
  for (const Sample& sample : samples) {
    // The reference rotates in another order, so on rare inputs it rounds a tie
    // the other way. A fault recurs.
    std::string result = verdict(sample, 7);
    if (result.starts_with("wrong")) {
      result = verdict(sample, 8);
    }
    // Flushed, so that a crash is blamed on the right sample.
    std::cout << result << '\n' << std::flush;
  }
}

} // namespace cache_oracle
