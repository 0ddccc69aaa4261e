"""Prints modules put together at random, and a main() that checks them: SEED COUNT.

Attention is checked by running it (roles.h). A look-alike is attention with the
data flow cut in one place, and must get no quantizer.
"""

import random
import sys

rng = random.Random(int(sys.argv[1]))


class Body:
    def __init__(self, index):
        self.index = index
        self.lines, self.members, self.helpers = [], [], []
        self.count = 0

    def fresh(self):
        # Names say nothing true about roles.
        self.count += 1
        return f"{rng.choice(['q', 'k', 'v', 'scores', 'x'])}{self.count}"

    def store(self, value):
        """Leaves the value inline, or passes it through some kind of storage."""
        name = self.fresh()
        member = f"Tensor {name};"
        line, use, declaration = rng.choice(
            [
                ("", value, ""),
                (f"auto {name} = {value};", name, ""),
                (f"Tensor {name}; {name} = {value};", name, ""),
                (f"const Tensor& {name} = {value};", name, ""),
                (f"auto [{name}, {name}_] = std::make_pair({value}, 0);", name, ""),
                (f"std::vector<Tensor> {name}; {name}.push_back({value});", f"{name}[0]", ""),
                (f"std::optional<Tensor> {name} = {value};", f"(*{name})", ""),
                (f"{name} = {value};", name, member),
            ]
        )
        self.lines.append(line)
        self.members.append(declaration)
        return use

    def apply(self, template, value):
        """Applies `template` inline, or in a method, a helper or a lambda."""
        name = f"f{self.index}_{self.fresh()}"
        function = f"(Tensor t) {{ return {template.format('t')}; }}"
        where = rng.choice(["inline", "inline", "method", "helper", "lambda"])
        if where == "inline":
            return self.store(template.format(value))
        if where == "lambda":
            self.lines.append(f"auto {name} = []{function};")
        else:
            (self.members if where == "method" else self.helpers).append(f"Tensor {name}{function}")
        return self.store(f"{name}({value})")

    def update(self, statement, value):
        name = self.fresh()
        control = rng.choice(["", "if (!is_training()) ", "for (int i = 0; i < 2; ++i) "])
        self.lines.append(f"Tensor {name} = {value}; {control}{statement.format(name)}")
        return name


def arrange(value, have, want):
    if have == want:
        return value
    order = [have.index(axis) for axis in want]
    moved = [i for i, axis in enumerate(order) if i != axis]
    spellings = [f"{value}.permute({{{', '.join(map(str, order))}}})"]
    if len(moved) == 2:
        first, second = rng.sample(moved, 2)
        spellings += [f"{value}.transpose({first - len(have)}, {second - len(have)})"]
        spellings += [f"torch::swapaxes({value}, {first - len(have)}, {second - len(have)})"]
    return rng.choice(spellings)


def shuffled(axes):
    return "".join(rng.sample(axes, len(axes)))


def product(body, left, right, result):
    """Multiplies two (value, axes) operands, in any order, to the axes `result`."""
    if rng.random() < 0.3:
        left, right = right, left
    if rng.random() < 0.3:
        equation = f"{left[1]},{right[1]}->{result}"
        return f'torch::einsum("{equation}", {{{left[0]}, {right[0]}}})'
    batch = result[:-2]
    (inner,) = set(left[1]) - set(result)
    (row,), (column,) = (set(axes) - {inner, *batch} for axes in (left[1], right[1]))
    a = body.store(arrange(*left, batch + row + inner))
    b = body.store(arrange(*right, batch + inner + column))
    name = rng.choice(["matmul", "bmm"] if len(batch) == 1 else ["matmul"])
    call = rng.choice([f"torch::{name}({a}, {b})", f"{a}.{name}({b})"])
    return arrange(call, batch + row + column, result)


def between(body, value):
    for _ in range(rng.randrange(4)):
        if rng.random() < 0.5:
            steps = ["({} * 0.9)", "{}.to(torch::kDouble).to(torch::kFloat)", "{}.clamp(-9, 9)"]
            value = body.apply(rng.choice(steps), value)
        else:
            steps = ["{}.mul_(0.9);", "{0} = {0} + 0.01;", "{0}.masked_fill_({0} > 99, 0);"]
            value = body.update(rng.choice(steps), value)
    return value


def module(index):
    body = Body(index)
    batch = rng.choice(["b", "bh"])
    q, k, v = (shuffled(batch + axes) for axes in ("id", "jd", "jd"))
    cut = rng.choice([None, None, None, "softmax", "scores", "weights"])

    scores = between(body, body.store(product(body, ("a", q), ("b", k), batch + "ij")))
    if cut == "scores":
        scores = body.apply("torch::ones_like({})", scores)
    softmax = ["{}.softmax(-1)", f"torch::softmax({{}}, {len(batch) + 1})"]
    softmax += ["{}.log_softmax(-1).exp()", "F::softmax({}, -1)"]
    weights = body.apply("{}.sigmoid()" if cut == "softmax" else rng.choice(softmax), scores)
    weights = between(body, weights)
    if cut == "weights":
        weights = body.apply("({} > 0.1).to(torch::kFloat)", weights)
    context = product(body, (weights, batch + "ij"), ("c", v), batch + "id")

    name = f"Module{index}"
    lines = [*body.helpers, f"struct {name} : torch::nn::Module {{", *body.members]
    lines += ["Tensor forward(Tensor a, Tensor b, Tensor c) {", *body.lines, f"return {context};"]
    print("\n".join(line for line in lines if line), "}", "};", sep="\n")
    if cut:
        return f'TORCH_CHECK({name}().children().empty(), "{name} is no attention");'
    layouts = (axes.replace("i", "t").replace("j", "t") for axes in (q, k, v))
    return f"roles::check<{name}>({{" + ", ".join(f'"{axes}"' for axes in layouts) + "});"


print('#include "roles.h"\nusing torch::Tensor;\nnamespace F = torch::nn::functional;')
checks = [module(index) for index in range(int(sys.argv[2]))]
print("int main() {", *checks, "}", sep="\n")
