#include "attention.h"

#include <attnquant/attnquant.h>

#include <iostream>

int main() {
  gpt::AttentionImpl model;
  const auto x = torch::ones({1, 2, 4, 8});
  attnquant::quantize(model, attnquant::Recipe::preset("fp8_kv"), [&] {
    model.forward(x, x, x);
  });
  std::cout << attnquant::summary(model);
}
