#include "form.h"

#include <attnquant/model.h>

#include <algorithm>

#include "caches.h"

namespace decode {
namespace {

class LlamaForm : public Form {
 public:
  explicit LlamaForm(const llama::Checkpoint& checkpoint)
      : config_(checkpoint.config),
        model_(examples::make_model<llama::LanguageModel>(checkpoint)) {
    for (const auto& module : model_->modules()) {
      if (module->as<llama::Attention>()) {
        attentions_.push_back(module.get());
      }
    }
    // A cache written by hand attaches its quantizers.
    make_caches(1);
  }

  torch::nn::Module& module() override {
    return *model_;
  }

  History prefill(const at::Tensor& tokens) override {
    auto caches = make_caches(tokens.size(1));
    llama::prefill(model_, tokens, caches);
    History history;
#ifndef LLAMA_BY_HAND
    for (llama::KvCache& cache : caches) {
      history.push_back(llama::history(cache, config_, tokens.size(1)));
    }
#endif
    return history;
  }

  void start(const History& history, int64_t count, int64_t capacity) override {
    caches_ = make_caches(capacity);
    for (int64_t first = 0; first < count; first += llama::kPrefillPiece) {
      const int64_t end = std::min(first + llama::kPrefillPiece, count);
      for (size_t i = 0; i < caches_.size(); ++i) {
        const auto& [k, v] = history.at(i);
        // attnquant: off
        caches_[i].update(
            first,
            as_new(k.slice(2, first, end), i, "k_bmm_quantizer"),
            as_new(v.slice(2, first, end), i, "v_bmm_quantizer"));
      }
    }
  }

  at::Tensor step(const at::Tensor& tokens, int64_t position) override {
    return model_(tokens, position, caches_);
  }

  void stop() override {
    caches_.clear();
  }

 private:
  llama::Caches make_caches(int64_t capacity) const {
#ifdef LLAMA_BY_HAND
    llama::Caches caches;
    for (torch::nn::Module* attention : attentions_) {
      caches.emplace_back(*attention, capacity);
    }
    return caches;
#else
    return llama::make_caches(config_, capacity);
#endif
  }

  /// What a layer's attention gives its cache for the new keys or values `x`.
  at::Tensor as_new(
      const at::Tensor& x,
      [[maybe_unused]] size_t layer,
      [[maybe_unused]] const char* quantizer) const {
#ifdef LLAMA_PACKED
    for (const auto& [name, handle] :
         attnquant::named_quantizers(*attentions_[layer])) {
      if (name == quantizer) {
        return handle(x);
      }
    }
#endif
    return x;
  }

  llama::Config config_;
  llama::LanguageModel model_;
  std::vector<torch::nn::Module*> attentions_;
  llama::Caches caches_;
};

} // namespace

void make_form(
    const llama::Checkpoint& checkpoint, std::unique_ptr<Form>& form) {
  form = std::make_unique<LlamaForm>(checkpoint);
}

} // namespace decode
