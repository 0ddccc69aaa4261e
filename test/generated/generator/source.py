"""The C++ of one sample while it is being written: its values, functions and names."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

# Batch, window, key head, query heads to a key head, query, key, q and k's channel, v's channel.
# No two have the same size, so a swap cannot go unnoticed.
SIZES = {"b": 2, "w": 6, "h": 3, "r": 4, "i": 5, "j": 7, "d": 8, "e": 10}


@dataclass(frozen=True)
class Value:
    """An expression that a `.` can follow. It is used once, unless it is a name."""

    text: str
    axes: tuple = ()  # Each is letters of SIZES; several where axes are merged.
    home: str = ""  # A variable that nothing but this expression still needs.

    def then(self, pattern, axes=None):
        """The expression that has this one in the place of `@`."""
        argument = self.text if "@." in pattern or pattern[0] == "(" else bare(self.text)
        text = pattern.replace("@", argument)
        return replace(self, text=text, axes=self.axes if axes is None else tuple(axes))


@dataclass(frozen=True)
class Member:
    type: str
    name: str
    initializer: str = ""
    register: str = ""  # "module" or "parameter"
    setup: str = ""  # A statement for the constructor.
    is_policy: bool = False  # Its type is a template argument of the class.


def bare(text):
    """Without parentheses around the whole."""
    depth = 0
    for character in text[:-1]:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            return text
    return text[1:-1] if depth else text


def listed(items):
    return ", ".join(bare(str(item)) for item in items)


def indented(lines):
    return [f"  {line}" for line in lines]


class Source:
    """What the functions of one sample share."""

    def __init__(self, choices):
        self.choices = choices
        self.sizes = dict(SIZES)
        self.declarations = []  # The lines above the class.
        self.multiplies_in_submodule = False
        self.names = {}
        self.count = 0
        self.size_style = choices.pick("sizes", {"own": 30, "at the top": 50, "of an input": 20})

    def fresh(self, stems=("q", "k", "v", "scores", "weights", "x")):
        """Names say nothing true about roles."""
        self.count += 1
        return f"{self.choices.stream('names').choice(stems)}{self.count}"

    def name_of(self, purpose):
        if purpose not in self.names:
            self.names[purpose] = self.fresh(["n", "m"])
        return self.names[purpose]


class Function:
    """A body under construction. It asks its caller for whatever it cannot reach itself."""

    def __init__(self, source, owner=None, caller=None, captures=False):
        self.source, self.choices = source, source.choices
        self.owner = owner  # The class of `this`, if there is one.
        self.caller, self.captures = caller, captures
        self.name = source.fresh(["apply", "step", "mix"])
        self.parameters = {}  # By name: the type, and what the caller passes.
        self.inputs = []
        self.prologue, self.lines = [], []

    def take(self, values, type=None):
        """Gives the function these tensors, in any order. Returns them as it sees them."""
        type = type or self.choices.pick("parameters", {"Tensor": 55, "const Tensor&": 45})
        assignable = type == "Tensor" and self.source.size_style != "of an input"
        names = [self.source.fresh() for _ in values]
        pairs = list(zip(names, values, strict=True))
        for name, value in self.choices.shuffled("parameter order", pairs):
            self.parameters[name] = (type, value.text)
        self.inputs = [Value(name, value.axes, name * assignable) for name, value in pairs]
        return self.inputs

    def argument(self, type, name):
        """Something that the outermost method is given."""
        if self.captures:
            return self.caller.argument(type, name)
        self.parameters[name] = (type, self.caller.argument(type, name) if self.caller else name)
        return name

    def mask(self):
        return self.argument("const Tensor&", "mask")

    def flag(self):
        """A condition. The oracle runs the class with it true and with it false."""
        return self.argument("bool", "flag")

    def member(self, member):
        if self.captures:
            return self.caller.member(member)
        if self.owner:
            self.owner.members[member.name] = member
        else:
            type = "const auto&" if member.is_policy else member.type
            self.parameters[member.name] = (type, self.caller.member(member))
        return member.name

    def setting(self, type, purpose, value):
        return self.member(Member(type, self.source.name_of(purpose), str(value)))

    def layer(self, type, arguments, setup=""):
        name = self.source.fresh()
        initializer = f"{type}({arguments})"
        return self.member(Member(type, name, initializer, "module", setup.replace("@", name)))

    def add(self, *lines):
        self.lines += lines

    @contextmanager
    def block(self, opening, closing="}"):
        self.add(opening)
        start = len(self.lines)
        yield
        self.lines[start:] = indented(self.lines[start:])
        if closing:
            self.add(closing)

    def variable(self, value, type="auto"):
        name = self.source.fresh()
        self.add(f"{type} {name} = {bare(value.text)};")
        return Value(name, value.axes, name)

    def named(self, value):
        """For a value that is used more than once."""
        return value if value.text.isidentifier() else self.variable(value)

    def assignable(self, value):
        return value if value.text == value.home else self.variable(value, "Tensor")

    def give(self, value):
        self.add(f"return {bare(value.text)};")

    def signature(self):
        return f"({listed(f'{type} {name}' for name, (type, _) in self.parameters.items())})"

    def arguments(self):
        return f"({listed(argument for _, argument in self.parameters.values())})"

    def definition(self, head, qualifiers="", end="}"):
        body = indented(self.prologue + self.lines)
        return [f"{head}{self.signature()}{qualifiers} {{", *body, end]
