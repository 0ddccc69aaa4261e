"""Splits, repeats, folds and joins heads."""

from .axes import arrange, batch_of, fixed_size, in_order, number, regroup, sizes_for
from .choices import Topic
from .helpers import free
from .source import listed
from .storage import store

# Each option gives k or v, whose heads are "h", as many heads as q has: "hr".
REPEATS = Topic("head repeat")


def split(f, value):
    """Takes the heads out of the channels."""
    axes = []
    for axis in value.axes:
        axes += [axis[:-1], axis[-1]] if axis[1:] and axis[-1] in "de" else [axis]
    return regroup(f, value, axes)


def join(f, context):
    (heads,) = (axis for axis in context.axes if axis[0] == "h")
    others = in_order(set(context.axes) - {heads, "e"})
    return regroup(f, arrange(f, context, (*others, heads, "e")), (*others, heads + "e"))


def fold(f, value):
    """Leaves one batch axis."""
    batch = batch_of(value)
    axes = (*batch, *(axis for axis in value.axes if axis not in batch))
    return store(f, regroup(f, arrange(f, value, axes), ("".join(batch), *axes[len(batch) :])))


def with_heads(value, *heads):
    place = value.axes.index("h")
    return (*value.axes[:place], *heads, *value.axes[place + 1 :])


def repeat(f, q, k, v):
    if "hr" not in q.axes or "hr" in k.axes:
        return k, v
    writer = REPEATS.writers[f.choices.choose(REPEATS, f)]
    return [store(f, writer(f, value)) for value in (k, v)]


@REPEATS.option(40)
def repeat_interleave(f, value):
    spellings = {"@.repeat_interleave(#)": 65, "torch::repeat_interleave(@, #)": 35}
    arguments = f"{fixed_size(f, 'r')}, {number(f, value.axes, 'h', negative=20)}"
    spelling = f.choices.pick("repeat_interleave", spellings)
    return value.then(spelling.replace("#", arguments), with_heads(value, "hr"))


def along_new_axis(f, value, method, unchanged):
    axes = with_heads(value, "h", "r")
    counts = listed(fixed_size(f, "r") if axis == "r" else unchanged for axis in axes)
    wider = value.then(f"@.unsqueeze({axes.index('r')}).{method}({{{counts}}})", axes)
    if f.choices.chance("flatten", 20):
        place = axes.index("h")
        return wider.then(f"@.flatten({place}, {place + 1})", with_heads(value, "hr"))
    wider, sizes = sizes_for(f, wider, with_heads(value, "hr"))
    return wider.then(f"@.reshape({sizes})", with_heads(value, "hr"))


@REPEATS.option(25)
def expand(f, value):
    return along_new_axis(f, value, "expand", "-1")


@REPEATS.option(7)
def repeat_(f, value):
    return along_new_axis(f, value, "repeat", "1")


@REPEATS.option(25)
def repeat_kv(f, value):
    def body(helper, x):
        helper.add(f"if ({fixed_size(helper, 'r')} == 1) return {x.text};")
        return expand(helper, x)

    return free(f, [value], body)


@REPEATS.option(3)
def index_select(f, value):
    index = f"torch::arange({fixed_size(f, 'hr')}).floor_divide({fixed_size(f, 'r')})"
    return value.then(f"@.index_select({value.axes.index('h')}, {index})", with_heads(value, "hr"))


@REPEATS.option(80, when=lambda f: f.source.sizes["h"] == 1)
def expand_one_head(f, value):
    counts = listed(fixed_size(f, "r") if axis == "h" else "-1" for axis in value.axes)
    return value.then(f"@.expand({{{counts}}})", with_heads(value, "hr"))
