"""One KV cache: its fields, where they are held, and the function in which they are written."""

import math
from dataclasses import replace

from . import growths, holders
from .choices import Topic
from .growths import GROWTHS, IN_PLACE, Slot
from .holders import HOLDERS
from .source import Function, Member, Value, indented, listed

# Each option takes the slots, and returns what attention reads.
WRITERS = Topic("written in")
BUFFERS = Topic("buffer", {"one each": 65, "one for k and v": 15, "one for all layers": 20})


class Cache:
    def __init__(self, source):
        self.source, choices = source, source.choices
        self.growth = choices.choose(GROWTHS)
        self.holder = choices.choose(HOLDERS)
        self.buffer = choices.choose(BUFFERS) if self.growth == "preallocated" else "one each"
        self.is_shared = self.growth == "stacked" or self.buffer == "one for k and v"
        self.is_allocated = self.growth in IN_PLACE and (
            self.buffer != "one each" or not choices.chance("allocated on first use", 40)
        )
        self.starts_empty = self.growth in ("appended", "prepended", "windowed") and choices.chance(
            "starts empty", 20
        )
        self.reads_unwritten_rows = self.growth == "preallocated" and choices.chance(
            "read whole", 15
        )
        self.has_cursor = choices.chance("cursor", 30)
        self.type = source.fresh(["State"])
        self.fields = []
        self.methods = []  # The lines of those that `type` has.
        self.variables = {}  # By name, the caller's declarations.
        self.last_statement = None
        self.is_written_in_a_loop = False

    def initializer(self, value):
        if not self.is_allocated:
            return "torch::empty({0})" * self.starts_empty
        sizes = self.source.sizes | {"j": IN_PLACE[self.growth]}
        sizes = [math.prod(sizes[letter] for letter in axis) for axis in value.axes]
        return f"torch::zeros({{{listed([2] * (self.buffer != 'one each') + sizes)}}})"

    def declare(self, k, v):
        tensors = [k] if self.is_shared else [k, v]
        self.fields = [Member("Tensor", self.source.fresh(), self.initializer(x)) for x in tensors]
        self.fields += [Member("int64_t", "length", "0")] * self.has_cursor

    def tensors(self, pattern):
        """For k and for v."""
        names = [field.name for field in self.fields if field.type == "Tensor"]
        return [pattern.replace("@", name) for name in (names[0], names[-1])]

    def update(self, f, k, v):
        """Stores the new tokens, and returns what attention reads."""
        if self.growth == "none":
            return k, v
        if not self.fields:
            self.declare(k, v)
        k, v = f.named(k), f.named(v)
        pattern = HOLDERS.writers[self.holder](f, self)
        if self.has_cursor:
            cursor = pattern.replace("@", "length")
            f.add(f"const int64_t start = {cursor};")
            f.add(f"{cursor} += {k.text}.size({k.axes.index('j')});")
        else:
            f.argument("int64_t", "start")
        if "b" in k.axes and self.buffer == "one each" and not self.is_shared:
            self.reorder_beams(f, map(Slot, self.tensors(pattern), (k, v)))
        results = f.choices.write(WRITERS, f, self, pattern, k, v)
        if self.last_statement:
            f.add(self.last_statement)
        return results

    def reorder_beams(self, f, slots):
        """Each beam is its own parent, so that the oracle still knows the result."""
        if f.choices.chance("beams", 10):
            with f.block("if (start > 0) {"):
                for slot in slots:
                    parents = f"{slot.new.axes.index('b')}, torch::arange({f.source.sizes['b']})"
                    f.add(slot.spell(f"$ = $.index_select({parents});"))

    def grow(self, f, held, values):
        parts = {"one for k and v": ["[0]", "[1]"], "one for all layers": ["[1]", "[1]"]}
        parts = parts.get(self.buffer, ["", ""])
        slots = [Slot(x + part, new) for x, part, new in zip(held, parts, values, strict=False)]
        return GROWTHS.writers[self.growth](f, self, slots)

    def lines(self):
        fields = [
            f"{x.type} {x.name}{f' = {x.initializer}' * bool(x.initializer)};" for x in self.fields
        ]
        return [f"struct {self.type} {{", *indented(fields + self.methods), "};"]

    def is_reached_from_outside(self):
        return self.holder not in holders.INSIDE

    def window(self):
        return growths.WINDOW if self.growth in ("windowed", "shifted") else 0


def helper_for(f, *values):
    helper = Function(f.source, caller=f)
    news = helper.take(values)
    helper.parameters["start"] = ("int64_t", "start")
    return helper, news


def by_reference(helper, held):
    """The helper's names for the tensors of a cache."""
    names = {expression: helper.source.fresh() for expression in dict.fromkeys(held)}
    helper.parameters |= {name: ("Tensor&", expression) for expression, name in names.items()}
    return [names[expression] for expression in held]


def receive_pair(f, helper, callee, results):
    """Ends the helper and calls it. Returns its type, and the results as the caller has them."""
    helper.add(f"return {{{listed(value.text for value in results)}}};")
    names = [f.source.fresh(), f.source.fresh()]
    call = callee + helper.arguments()
    if f.choices.chance("std::tie", 50):
        f.add(f"Tensor {listed(names)};", f"std::tie({listed(names)}) = {call};")
    else:
        f.add(f"auto [{listed(names)}] = {call};")
    type = f.choices.pick("pair", {"std::pair": 50, "std::tuple": 50}) + "<Tensor, Tensor>"
    return type, [Value(name, value.axes) for name, value in zip(names, results, strict=True)]


@WRITERS.option(45)
def the_method(f, cache, pattern, k, v):
    return cache.grow(f, cache.tensors(pattern), [k, v])


@WRITERS.option(45, when=lambda f, cache, pattern, *_: not pattern.startswith("@"))
def a_cache_class(f, cache, pattern, k, v):
    helper, news = helper_for(f, k, v)
    results = cache.grow(helper, cache.tensors("@"), news)
    type, results = receive_pair(f, helper, pattern.replace("@", helper.name), results)
    cache.methods += helper.definition(f"{type} {helper.name}")
    return results


@WRITERS.option(10)
def a_helper(f, cache, pattern, k, v):
    helper, news = helper_for(f, k, v)
    results = cache.grow(helper, by_reference(helper, cache.tensors(pattern)), news)
    type, results = receive_pair(f, helper, helper.name, results)
    f.source.declarations += helper.definition(f"{type} {helper.name}")
    return results


def are_alike(f, cache, pattern, k, v):
    return not cache.is_shared and k.axes.index("j") == v.axes.index("j")


@WRITERS.option(14, when=are_alike)
def one_helper_for_each(f, cache, pattern, k, v):
    helper = Function(f.source, caller=f)
    held, new = f.source.fresh(), f.source.fresh()
    helper.parameters = {held: ("Tensor&", ""), new: ("Tensor", ""), "start": ("int64_t", "")}
    helper.give(*cache.grow(helper, [held], [Value(new, k.axes, new)]))
    if f.choices.chance("a lambda", 30):
        f.add(*helper.definition(f"auto {helper.name} = []", " -> Tensor", "};"))
    else:
        f.source.declarations += helper.definition(f"Tensor {helper.name}")
    return [
        f.variable(replace(value, text=f"{helper.name}({tensor}, {value.text}, start)"))
        for tensor, value in zip(cache.tensors(pattern), (k, v), strict=True)
    ]
