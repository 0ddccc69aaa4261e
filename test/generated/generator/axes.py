"""Moves, merges and splits axes, in the spellings that people use."""

from .source import SIZES, listed


def in_order(axes):
    return tuple(sorted(axes, key=lambda axis: list(SIZES).index(axis[0])))


def batch_of(value):
    return in_order(axis for axis in value.axes if axis not in ("i", "j", "d", "e"))


def is_single_query(f):
    return f.source.sizes["i"] == 1


def number(f, axes, axis, negative=50):
    """An axis's number, counted from the end `negative` times in a hundred."""
    sign = f.choices.pick("axis sign", {"negative": negative, "positive": 100 - negative})
    return axes.index(axis) - len(axes) * (sign == "negative")


def size_from_input(f, letter):
    """Reads the size from a tensor that the function was given, if one shows it."""
    showing = [value for value in f.inputs if letter in value.axes]
    if f.source.size_style == "own" or not showing:
        return None
    text = f"{showing[0].text}.size({showing[0].axes.index(letter)})"
    if f.source.size_style == "of an input":
        return text
    name = f.source.name_of((f.name, letter))
    if (line := f"const auto {name} = {text};") not in f.prologue:
        f.prologue.append(line)
    return name


def fixed_size(f, axis):
    """The size of an axis that the class is configured with."""
    return " * ".join(f.setting("int64_t", letter, f.source.sizes[letter]) for letter in axis)


def sizes_for(f, value, axes):
    """The value, named if its sizes are read, and the braced list that gives it these axes."""
    present = "".join(value.axes)

    def size(axis):
        nonlocal value
        if axis[0] not in present or (axis == "i" and is_single_query(f)):
            return "1"
        if axis[0] not in "bij":
            return fixed_size(f, axis)
        if read := size_from_input(f, axis[0]):
            return f"{read} * {fixed_size(f, axis[1:])}" if axis[1:] else read
        if axis not in value.axes:
            return "-1"
        value = f.named(value)
        return f"{value.text}.size({value.axes.index(axis)})"

    sizes = [size(axis) for axis in axes]
    if "-1" not in sizes and f.choices.chance("inferred size", 50):
        real = [place for place, text in enumerate(sizes) if text != "1"]
        sizes[f.choices.stream("inferred axis").choice(real)] = "-1"
    return value, f"{{{listed(sizes)}}}"


def view(f, value, axes, merges=False):
    value, sizes = sizes_for(f, value, axes)
    spellings = {"@.view": 65 * (not merges), "@.contiguous().view": 50 * merges, "@.reshape": 35}
    return value.then(f"{f.choices.pick('view', spellings)}({sizes})", axes)


def regroup(f, value, axes):
    """Merges or splits neighbouring axes."""
    axes = tuple(axes)
    if axes == value.axes:
        return value
    old = [axis for axis in value.axes if axis not in axes]
    new = [axis for axis in axes if axis not in value.axes]
    if len(new) == 1 and f.choices.chance("flatten", 20):
        first = value.axes.index(old[0])
        return value.then(f"@.flatten({first}, {first + len(old) - 1})", axes)
    if len(old) == 1 and f.choices.chance("unflatten", 10):
        sizes = listed(["-1", *(fixed_size(f, axis) for axis in new[1:])])
        return value.then(f"@.unflatten({number(f, value.axes, old[0])}, {{{sizes}}})", axes)
    return view(f, value, axes, merges=len(old) > 1)


def swap(f, value, first, second):
    axes = [{first: second, second: first}.get(axis, axis) for axis in value.axes]
    are_last = {first, second} == set(axes[-2:])
    spellings = {
        "@.transpose(#)": 85,
        "torch::transpose(@, #)": 4,
        "@.swapaxes(#)": 2,
        "torch::swapaxes(@, #)": 1,
        "@.mT()": 4 * are_last,
        "@.t()": 150 * (len(axes) == 2),
    }
    spelling = f.choices.pick("transpose", spellings)
    one = number(f, value.axes, first, negative=70 if are_last else 10)
    other = value.axes.index(second) - len(axes) * (one < 0)
    return value.then(spelling.replace("#", listed(f.choices.shuffled("pair", [one, other]))), axes)


def arrange(f, value, axes):
    """Puts the axes in this order."""
    axes = tuple(axes)
    moved = [axis for axis, wanted in zip(value.axes, axes, strict=True) if axis != wanted]
    if not moved:
        return value
    keeps_memory = [a for a in axes if a != "i"] == [a for a in value.axes if a != "i"]
    if is_single_query(f) and keeps_memory and f.choices.chance("view for transpose", 40):
        return view(f, value, axes)
    if f.choices.chance("permute", 15 if len(moved) == 2 else 75):
        return value.then(f"@.permute({{{listed(map(value.axes.index, axes))}}})", axes)
    return arrange(f, swap(f, value, moved[0], axes[value.axes.index(moved[0])]), axes)


def fit(f, value, axes):
    """Arranges the value, and gives it an axis of size one for each that it lacks."""
    value = arrange(f, value, [axis for axis in axes if axis in value.axes])
    for missing in [axis for axis in axes if axis not in value.axes]:
        wider = [axis for axis in axes if axis in value.axes or axis == missing]
        if missing == "i" and f.choices.chance("view for unsqueeze", 25):
            value = view(f, value, wider)
        else:
            value = value.then(f"@.unsqueeze({number(f, wider, missing, negative=30)})", wider)
    return value


def drop_single_query(f, value):
    if not is_single_query(f) or "i" not in value.axes:
        return value
    axes = [axis for axis in value.axes if axis != "i"]
    spellings = {"@.squeeze(#)": 60, "view": 30, "@.select(#, 0)": 5, "@.squeeze()": 5}
    # With no number, `squeeze` would also drop a lone key head.
    spellings["@.squeeze()"] *= f.source.sizes["h"] > 1
    spelling = f.choices.pick("squeeze", spellings)
    if spelling == "view":
        return view(f, value, axes)
    return value.then(spelling.replace("#", str(number(f, value.axes, "i", negative=30))), axes)
