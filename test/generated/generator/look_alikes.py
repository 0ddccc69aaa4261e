"""Code with products and often a softmax, which is no attention. It is parsed but never run."""

from .attention import Attention
from .axes import number
from .choices import Topic
from .helpers import in_helper
from .softmaxes import SOFTMAXES
from .source import Member, Value, bare
from .storage import store

LOOK_ALIKES = Topic("look-alike")
SOURCES = Topic("weights from", {"parameter": 30, "member": 15, "map": 20, "vector": 15})
SOURCES.weights |= {"getter": 10, "loader": 10}


class Layers:
    """Multiplies by learned matrices, which all come from one kind of place."""

    def __init__(self, f, origin=None):
        self.f = f
        self.origin = origin or f.choices.choose(SOURCES)
        self.count = 0
        (self.input,) = f.take([Value("q", ("i", "d"))])
        self.input = Value(self.input.text, self.input.axes)

    def matrix(self, index=None):
        f, source = self.f, self.f.source
        self.count += 1
        key = f'"w" + std::to_string({index})' if index else f'"w{self.count}"'
        if self.origin == "parameter":
            return f.member(Member("Tensor", source.fresh(), "torch::randn({8, 8})", "parameter"))
        if self.origin == "member":
            name = f.member(Member("Tensor", source.fresh()))
            f.owner.declarations.append(f"void load{self.count}(Tensor t) {{ {name} = t; }}")
            return name
        if self.origin == "vector":
            name = f.member(Member("std::vector<Tensor>", source.name_of("weights")))
            return f"{name}[{index or self.count}]"
        if self.origin == "loader":
            source.declarations += ["Tensor fetch(const std::string& name);"] * (self.count == 1)
            return f"fetch({key})"
        name = f.member(Member("std::map<std::string, Tensor>", source.name_of("weights")))
        if self.origin == "map":
            return f"{name}.at({key})"
        getter = f"Tensor get(const std::string& key) const {{ return {name}.at(key); }}"
        f.owner.declarations += [getter] * (self.count == 1)
        return f"get({key})"

    def apply(self, x, index=None):
        def body(g, x, weight):
            spellings = {
                "torch::matmul(@, #.t())": 35,
                "@.matmul(#)": 25,
                "torch::mm(@, #)": 10,
                "F::linear(@, #)": 12,
                "torch::linear(@, #)": 8,
                'torch::einsum("nd,ed->ne", {@, #})': 10,
            }
            return x.then(g.choices.pick("layer", spellings).replace("#", weight.text))

        operands = [Value(x.text, x.axes), Value(self.matrix(index))]
        if self.f.choices.chance("layer in a helper", 15):
            return store(self.f, in_helper(self.f, operands, body))
        return store(self.f, body(self.f, *operands))

    def shares(self):
        """A softmax over what a layer makes of the input."""
        f, logits = self.f, self.apply(self.input)
        return store(f, f.choices.write(SOFTMAXES, f, logits, number(f, logits.axes, "d", 78)))


@LOOK_ALIKES.option(15)
def mlp(f):
    layers = Layers(f)
    activation = f.choices.pick("activation", {"relu": 40, "gelu": 30, "silu": 30})
    hidden = layers.apply(layers.input).then(f"torch::{activation}(@)")
    if f.choices.chance("gated", 50):
        hidden = hidden.then(f"(@ * {layers.apply(layers.input).text})")
    output = layers.apply(store(f, hidden))
    return output.then("@.softmax(-1)") if f.choices.chance("classifier", 30) else output


@LOOK_ALIKES.option(25)
def router(f):
    layers = Layers(f)
    shares = layers.shares()
    if f.choices.chance("top k", 30):
        shares = shares.then("std::get<0>(@.topk(4, -1))")
    shares = f.named(shares)
    total = f.variable(layers.input.then("torch::zeros_like(@)"))
    with f.block("for (int64_t e = 0; e < 4; ++e) {"):
        columns = {"@.select(-1, e).unsqueeze(-1)": 50, "@.narrow(1, e, 1)": 25}
        columns["@.slice(1, e, e + 1)"] = 25
        share = shares.then(f.choices.pick("share", columns)).text
        if f.choices.chance("input scaled", 30):
            term = layers.apply(layers.input.then(f"(@ * {share})"), "e")
        else:
            term = layers.apply(layers.input, "e").then(f"(@ * {share})")
        f.add(f"{total.text} = {total.text} + {bare(term.text)};")
    return layers.apply(total) if f.choices.chance("output layer", 60) else total


@LOOK_ALIKES.option(12)
def channel_gate(f):
    """The weights only scale the operand of the second product."""
    layers = Layers(f)
    return layers.apply(store(f, layers.shares().then(f"(@ * {layers.input.text})")))


@LOOK_ALIKES.option(8)
def soft_clusters(f):
    """The second product sums over the axis that the softmax did not run over."""
    layers = Layers(f)
    return layers.shares().then(f"torch::matmul(@.t(), {layers.input.text})")


@LOOK_ALIKES.option(8, when=lambda f: f.owner.is_module)
def codebook(f):
    """Only a registered parameter shows that these keys are learned, and not cached."""
    layers = Layers(f, "parameter")
    return layers.apply(layers.shares())


@LOOK_ALIKES.option(32)
def cut_attention(f):
    cut = f.choices.pick("cut", {"softmax": 1, "scores": 1, "weights": 1})
    return Attention(f.source, cut).write(f)
