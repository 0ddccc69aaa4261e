#include "oracle.h"
#include "reference.h"

#include <attnquant/calibrate.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

namespace oracle {
namespace {

constexpr int64_t kHead = 2, kGroup = 3;

/// One sample on one value of its flag.
class Trial {
 public:
  Trial(const Sample& sample, bool flag)
      : sample_(sample), truth_(sample.truth), flag_(flag) {
    at::manual_seed(7);
    for (size_t role = 0; role < inputs_.size(); ++role) {
      std::vector<int64_t> sizes;
      for (char letter : kInputAxes[role]) {
        sizes.push_back(size(letter));
      }
      inputs_[role] = at::randn(sizes);
    }
    // Causal, except that a single query sees all keys but the last.
    keep_ = at::ones({size('i'), size('j')}, at::kBool)
                .tril(size('i') == 1 ? size('j') - 2 : 0);
  }

  void check_original() const {
    require(
        is_close(run(sample_.original), attention(inputs_)),
        "the original computes something else");
  }

  /// Whether any quantizer acts. Throws unless all act rightly, or none does.
  bool check_rewritten() const {
    const Tensor exact = run(sample_.original);
    require(
        at::equal(run(sample_.rewritten), exact),
        "the bits differ with no recipe");
    std::string idle;
    for (size_t role = 0; role < inputs_.size(); ++role) {
      const Tensor by_token = run_quantized(role, kChannel);
      if (at::equal(by_token, exact)) {
        idle += kRoles[role];
        continue;
      }
      check_rounding(role, kChannel, by_token);
      if (role != 0 || truth_.has_plain_query_axis) {
        check_rounding(role, kToken, run_quantized(role, kToken));
      }
    }
    require(
        idle.empty() || idle == kRoles,
        "a scale for each token has no effect for " + idle);
    return idle.empty();
  }

 private:
  int64_t size(char letter) const {
    return letter == '1' ? 1 : truth_.sizes.at(kLetters.find(letter));
  }

  Tensor additive_mask() const {
    return at::where(keep_, 0.0, -1e9);
  }

  Tensor attention(const Inputs& x) const {
    Tensor scores = x[0].matmul(x[1].mT()) * truth_.scale;
    if (truth_.mask != Mask::kNone) {
      scores += additive_mask();
    }
    return lay_out(scores.softmax(-1).matmul(x[2]), kOutputAxes, truth_.output);
  }

  Tensor run(
      Run model, const Prepare& prepare = [](torch::nn::Module*) {}) const {
    const auto input = [&](size_t role) {
      return lay_out(inputs_[role], kInputAxes[role], truth_.inputs[role]);
    };
    const Tensor mask =
        truth_.mask == Mask::kAdditive ? additive_mask() : keep_;
    return model(input(0), input(1), input(2), mask.squeeze(0), flag_, prepare);
  }

  /// Turns on one role's quantizers, with one scale along `axis`.
  Tensor run_quantized(size_t role, int64_t axis) const {
    const auto recipe = attnquant::Recipe::parse(
        c10::str(
            "quant_cfg: [{quantizer_name: '*",
            kRoles[role],
            "_bmm_quantizer', cfg: {num_bits: 3, type: dynamic, block_sizes: {",
            axis,
            ": null}}}]"));
    attnquant::Collector collector;
    return run(sample_.rewritten, [&](torch::nn::Module* module) {
      collector.close();
      attnquant::quantize(
          module ? attnquant::ModelRef(*module) : collector, recipe);
    });
  }

  /// `actual` must be attention on an input that was rounded beforehand.
  void check_rounding(size_t role, int64_t axis, const Tensor& actual) const {
    const auto is_rounded = [&](size_t input, at::IntArrayRef axes) {
      Inputs rounded = inputs_;
      rounded[input] = round_along(inputs_[input], axes);
      return is_close(actual, attention(rounded));
    };
    if (is_rounded(role, {axis}) ||
        (truth_.may_see_joined_heads && axis == kChannel &&
         is_rounded(role, {kHead, kGroup, kChannel}))) {
      return;
    }
    const std::string quantizer = c10::str(kRoles[role], "_bmm_quantizer");
    for (size_t other = 0; other < inputs_.size(); ++other) {
      require(
          other == role || !is_rounded(other, {axis}),
          c10::str(quantizer, " gets ", kRoles[other]));
    }
    throw std::runtime_error(
        c10::str(
            quantizer,
            " gets the wrong tensor or ",
            axis == kChannel ? "channel axis" : "token axis"));
  }

  const Sample& sample_;
  const Truth& truth_;
  bool flag_;
  Inputs inputs_;
  Tensor keep_;
};

std::string verdict(const Sample& sample) {
  const char* on_failure = "broken: ";
  try {
    const std::array trials = {Trial(sample, false), Trial(sample, true)};
    for (const Trial& trial : trials) {
      trial.check_original();
    }
    on_failure = "wrong: ";
    if (sample.rewritten == nullptr) {
      return "float";
    }
    const auto quantized =
        std::ranges::count_if(trials, &Trial::check_rewritten);
    require(quantized > 0, "it was edited, but no quantizer acts");
    return quantized == std::ssize(trials) ? "right" : "float";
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
    // Flushed, so that a crash is blamed on the right sample.
    std::cout << verdict(sample) << '\n' << std::flush;
  }
}

} // namespace oracle
