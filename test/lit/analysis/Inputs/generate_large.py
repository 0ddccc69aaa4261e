"""Prints a source that is large in one way: generate_large.py SHAPE SIZE."""

import sys

PRELUDE = "#include <torch/torch.h>\nusing torch::Tensor;\n"
SITE = "x = torch::matmul(torch::matmul(x, k.mT()).softmax(-1), v);"
PARAMETERS = "Tensor x, Tensor k, Tensor v"


def one_site(between, helpers=""):
    return f"""{helpers}
struct Large : torch::nn::Module {{
  Tensor w;
  Tensor forward({PARAMETERS}, Tensor mask) {{
    auto s = torch::matmul(x, k.mT());
    {between}
    return x + torch::matmul(s.softmax(-1), v);
  }}
}};"""


def method(body, name="forward"):
    return f"  Tensor {name}({PARAMETERS}) {{\n    {body}\n    return x;\n  }}\n"


def module(name, members, base="torch::nn::Module"):
    return f"struct {name} : {base} {{\n{members}}};\n"


def each(size, make):
    return "".join(map(make, range(size)))


def long(size):
    steps = [
        "s = s * 0.5;",
        "if (mask.defined()) s.masked_fill_(mask, 0);",
        "x = x + torch::matmul(x, w);",
        "for (int i = 0; i < 2; ++i) s = s + mask;",
    ]
    return one_site("\n".join(steps[i % len(steps)] for i in range(size)))


def chain(size):
    return one_site("s = s" + ".relu()" * size + ";")


def loops(size):
    return one_site("while (s.defined()) " * size + "s = s * 2;")


def recursive(size):
    helper = """Tensor again(Tensor q, Tensor k, Tensor v, int n) {
      return n ? again(k, v, q, n - 1) : at::scaled_dot_product_attention(q, k, v); }"""
    return one_site(f"x = again(x, k, v, {size});", helper)


def doubling(size):
    helpers = "Tensor f0(Tensor x) { return x.matmul(x); }\n"
    helpers += each(size, lambda i: f"Tensor f{i + 1}(Tensor x) {{ return f{i}(f{i}(x)); }}\n")
    return one_site(f"x = f{size}(x);", helpers)


def classes(size):
    return each(size, lambda i: module(f"Layer{i}", method(SITE)))


def long_classes(size):
    body = "x = x * 2 + k.tanh();\n    " * 160 + SITE
    return each(size, lambda i: module(f"Layer{i}", method(body)))


def derived(size):
    base = module("Base", method(SITE))
    return base + each(size, lambda i: module(f"Layer{i}", method(SITE), "Base"))


def methods(size):
    return module("Large", each(size, lambda i: method(SITE, f"step{i}")))


def sites(size):
    return module("Large", method("\n    ".join([SITE] * size)))


def regions(size):
    body = "// attnquant: off\n    x = x + 1;\n#ifdef SCALED\n    x = x * 2;\n#endif\n    " + SITE
    return each(size, lambda i: module(f"Layer{i}", method(body)))


SHAPES = (long, chain, loops, recursive, doubling)
SHAPES += (classes, long_classes, derived, methods, sites, regions)

if __name__ == "__main__":
    by_name = {shape.__name__: shape for shape in SHAPES}
    print(PRELUDE + by_name[sys.argv[1]](int(sys.argv[2])))
