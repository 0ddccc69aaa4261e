"""Prints a module that is long, deeply nested or recursive: generate_large.py KIND SIZE."""

import sys

kind, size = sys.argv[1], int(sys.argv[2])
helpers = ""
between = ""
if kind == "long":
    steps = [
        "s = s * 0.5;",
        "if (mask.defined()) s.masked_fill_(mask, 0);",
        "x = x + torch::matmul(x, w);",
        "for (int i = 0; i < 2; ++i) s = s + mask;",
    ]
    between = "\n".join(steps[i % len(steps)] for i in range(size))
elif kind == "chain":
    between = "s = s" + ".relu()" * size + ";"
elif kind == "loops":
    between = "while (s.defined()) " * size + "s = s * 2;"
elif kind == "recursive":
    helpers = """Tensor again(Tensor q, Tensor k, Tensor v, int n) {
      return n ? again(k, v, q, n - 1) : at::scaled_dot_product_attention(q, k, v); }"""
    between = f"x = again(x, k, v, {size});"
elif kind == "doubling":
    helpers = "Tensor f0(Tensor x) { return x.matmul(x); }\n"
    for i in range(size):
        helpers += f"Tensor f{i + 1}(Tensor x) {{ return f{i}(f{i}(x)); }}\n"
    between = f"x = f{size}(x);"

print(f"""#include <torch/torch.h>
using torch::Tensor;
{helpers}
struct Large : torch::nn::Module {{
  Tensor w;
  Tensor forward(Tensor x, Tensor k, Tensor v, Tensor mask) {{
    auto s = torch::matmul(x, k.mT());
    {between}
    return x + torch::matmul(s.softmax(-1), v);
  }}
}};""")
