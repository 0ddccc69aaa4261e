"""One generated class with a KV cache, and the loop that calls it."""

from .cached_attention import CachedAttention
from .choices import Choices
from .growths import CAPACITY
from .owners import KINDS, Owner
from .sample import Sample, describe
from .source import Function, Source, indented

RUN = """void run(const std::vector<std::array<Tensor, 4>>& steps, bool flag,
         const std::function<void(Tensor)>& emit,
         const std::function<void(torch::nn::Module*, const std::function<void()>&)>& drive) {"""


class FreeFunction(Function):
    """It has no caller that could pass a class's settings."""

    def member(self, member):
        line = f"{member.type} {member.name} = {member.initializer};"
        if line not in self.prologue:
            self.prologue.insert(0, line)
        return member.name


def other_writer(attention, owner):
    """A function that takes the first step's tokens into the cache, or None."""
    cache = attention.cache
    weights = {"none": 82, "a method": 12, "a free function": 10 * cache.is_reached_from_outside()}
    # Floats behind the codes count as the latest tokens, which in a prepended cache they are not.
    is_alone = cache.growth in ("none", "prepended")
    kind = "none" if is_alone else owner.source.choices.pick("other writer", weights)
    if kind == "none":
        return None
    f = Function(owner.source, owner) if kind == "a method" else FreeFunction(owner.source)
    f.give(attention.write_only(f))
    if f.owner:
        owner.methods.append((f, ""))
    return f


def loop(attention, owner, f, writer):
    step = f"emit(model.forward{f.arguments()});"
    if writer:
        callee = "model." * bool(writer.owner) + writer.name
        step = f"if (start == 0) {callee}{writer.arguments()}; else {step}"
    tokens = f"k.size({attention.inputs[1].axes.index('j')})"
    body = ["for (auto [q, k, v, mask] : steps) {", f"  {step}", f"  start += {tokens};", "}"]
    module = "&model" if owner.is_module else "nullptr"
    variables = [*attention.cache.variables.values(), "int64_t start = 0;"]
    return [*owner.construction(), *variables, f"drive({module}, [&] {{", *indented(body), "});"]


def generate(seed, number, plain=frozenset()):
    """As `sample.generate`, with numbers of its own. The truth is a `cache_oracle::Truth`."""
    choices = Choices(f"{seed}/cached/{number}", plain)
    source = Source(choices)
    owner = Owner(source, choices.choose(KINDS))
    owner.is_const = False
    attention = CachedAttention(source)
    cache = attention.cache
    writer = other_writer(attention, owner)
    f = Function(source, owner)
    f.name = "forward"
    owner.methods.append((f, ""))
    context = attention.write(f, has_other_writer=bool(writer))
    f.give(context)

    is_outside = bool(writer) and not writer.owner
    lines = writer.definition(f"Tensor {writer.name}") if is_outside else []
    lines += [*owner.lines(), RUN, *indented(loop(attention, owner, f, writer)), "}"]
    if any(cache.type in line for line in lines):
        lines = cache.lines() + lines
    held = {"none": "kNothing", "filled_once": "kFirstStep"}.get(cache.growth, "kAll")
    fields = [
        f".attention = {describe(attention, context)}",
        f".holds = cache_oracle::Holds::{held}",
        f".window = {cache.window()}",
        f".rows = {CAPACITY * cache.reads_unwritten_rows}",
        f".first_step_only_writes = {str(bool(writer)).lower()}",
        f".writes_in_a_loop = {str(cache.is_written_in_a_loop).lower()}",
    ]
    # Nothing in the class shows that two of its methods are given the same plain tensors.
    is_unseen = is_outside or (bool(writer) and cache.holder in ("parameters", "vectors_by_layer"))
    place = "cache"
    if cache.growth == "none":
        place = "no cache"
    elif is_unseen or attention.order == "joined heads" or source.multiplies_in_submodule:
        place = "product"
    text = "\n".join(source.declarations + lines) + "\n"
    return Sample(seed, number, choices, text, f"{{{', '.join(fields)}}}", place)
