"""Control flow around the attention, which is the last thing that its function does.

Each option takes named operands and `body(function, q, k, v)`, which it may write more than once.
"""

from .choices import Topic
from .source import Value, bare

FLOWS = Topic("control flow")


def with_control_flow(f, operands, body):
    name = f.choices.choose(FLOWS, f, operands)
    if name != "straight":
        operands = [Value(f.named(value).text, value.axes) for value in operands]
    return FLOWS.writers[name](f, operands, body)


def declare(f):
    name = f.source.fresh()
    f.add(f"Tensor {name};")
    return name


def assign(f, name, value):
    f.add(f"{name} = {bare(value.text)};")
    return Value(name, value.axes, name)


@FLOWS.option(62)
def straight(f, operands, body):
    return body(f, *operands)


@FLOWS.option(10)
def branches(f, operands, body):
    name = declare(f)
    with f.block(f"if ({f.flag()}) {{", closing=None):
        assign(f, name, body(f, *operands))
    with f.block("} else {"):
        return assign(f, name, body(f, *operands))


@FLOWS.option(6)
def early_return(f, operands, body):
    with f.block(f"if ({f.flag()}) {{"):
        f.give(body(f, *operands))
    return body(f, *operands)


@FLOWS.option(5)
def guard(f, operands, body):
    guards = {"if (@.numel() == 0) return Tensor();": 50, 'TORCH_CHECK(@.defined(), "empty");': 50}
    f.add(f.choices.pick("guard", guards).replace("@", operands[1].text))
    return body(f, *operands)


@FLOWS.option(3)
def switch(f, operands, body):
    name = declare(f)
    with f.block(f"switch (static_cast<int>({f.flag()})) {{"):
        for label in ("case 0", "default"):
            with f.block(f"{label}: {{"):
                result = assign(f, name, body(f, *operands))
                f.add("break;")
    return result


@FLOWS.option(3)
def try_(f, operands, body):
    name = declare(f)
    with f.block("try {", closing=None):
        result = assign(f, name, body(f, *operands))
    with f.block("} catch (const c10::Error& error) {"):
        f.add("throw std::runtime_error(error.what());")
    return result


@FLOWS.option(4)
def loop(f, operands, body):
    name = declare(f)
    with f.block(f"for (int64_t n = 0; n < {f.setting('int64_t', 'steps', 2)}; ++n) {{"):
        return assign(f, name, body(f, *operands))


@FLOWS.option(6, when=lambda f, operands: "b" in operands[0].axes)
def loop_over_batch(f, operands, body):
    def element(value):
        place = value.axes.index("b")
        indexed = place == 0 and f.choices.chance("subscript", 60)
        axes = [axis for axis in value.axes if axis != "b"]
        return value.then("@[n]" if indexed else f"@.select({place}, n)", axes)

    name, first = f.source.fresh(), operands[0]
    f.add(f"std::vector<Tensor> {name};")
    with f.block(f"for (int64_t n = 0; n < {first.text}.size({first.axes.index('b')}); ++n) {{"):
        result = body(f, *map(element, operands))
        f.add(f"{name}.push_back({bare(result.text)});")
    return Value(f"torch::stack({name})", ("b", *result.axes))
