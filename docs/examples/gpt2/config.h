#pragma once

#include <cstdint>

namespace gpt2 {

struct Config {
  int64_t vocab_size = 50257;
  int64_t n_positions = 1024;
  int64_t n_embd = 768;
  int64_t n_head = 12;
  int64_t n_inner = 3072;
  int64_t n_layer = 12;
  double layer_norm_epsilon = 1e-5;
  double dropout = 0.1;
};

} // namespace gpt2
