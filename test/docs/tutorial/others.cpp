// Runs the tutorial's last three samples, and checks what the page says of
// them.
#include "decoder.h"

#include <attnquant/attnquant.h>

#include <iostream>

torch::Tensor heads_of(const torch::Tensor& x) {
  return x.view({x.size(0), x.size(1), 4, 64}).transpose(1, 2);
}

struct EncoderImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    auto y = torch::scaled_dot_product_attention(
        heads_of(x), heads_of(x * 2), heads_of(x * 3));
    return y.transpose(1, 2).flatten(2);
  }
};
TORCH_MODULE(Encoder);

struct CrossImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x, const torch::Tensor& memory) {
    if (!keys.defined()) {
      keys = heads_of(memory * 2);
      values = heads_of(memory * 3);
    }
    return torch::scaled_dot_product_attention(heads_of(x), keys, values);
  }

  torch::Tensor keys, values;
};
TORCH_MODULE(Cross);

struct Translator : torch::nn::Module {
  Translator() {
    decoder->register_module("self", self);
    decoder->register_module("cross", cross);
  }
  torch::Tensor run(const torch::Tensor& source, const torch::Tensor& target) {
    self->keys = self->values = cross->keys = torch::Tensor();
    return cross(self(target), encoder(source));
  }

  Encoder encoder = register_module("encoder", Encoder());
  std::shared_ptr<Module> decoder =
      register_module("decoder", std::make_shared<Module>());
  Attention self;
  Cross cross;
};

int main() {
  torch::NoGradGuard no_gradient;
  Translator translator;
  auto source = torch::randn({1, 9, 256}), target = torch::randn({1, 5, 256});
#include "an-encoder-decoder"
  translator.run(source, target);
  for (const auto& [name, quantizer] :
       attnquant::named_quantizers(translator)) {
    const bool is_cached =
        name.find("decoder.") == 0 && name.find("q_bmm") == std::string::npos;
    TORCH_CHECK(quantizer.is_enabled() == is_cached, name);
  }
  TORCH_CHECK(attnquant::cache_usage(translator).fused_calls == 2);

  Decoder model;
  model.embed->weight[0].fill_(1000);
  auto padded_batch = torch::randint(1, 1000, {2, 512});
  padded_batch[1].slice(0, 400).zero_();
  auto is_real = padded_batch != 0;
#include "padding"
  auto k = attnquant::named_quantizers(model).at(1).second;
  TORCH_CHECK(k.amax().item<float>() < 10);

  model.run(padded_batch, 512);
  const int64_t two_sequences = attnquant::cache_usage(model).bytes;
  auto best_beams = torch::tensor({0, 0, 0, 0});
#include "beam-search"
  TORCH_CHECK(attnquant::cache_usage(model).bytes <= two_sequences);
  model.forward(torch::ones({4, 1}, torch::kLong));
  TORCH_CHECK(attnquant::cache_usage(model).decoded_calls == 0);
}
