"""How a cache takes new tokens.

Each option gets slots: k's and v's, or one that stands for either. It writes the statements that
store their new tokens, and returns what attention reads.
"""

from dataclasses import dataclass

from .axes import number
from .choices import Topic
from .source import Value, listed

# The oracle's steps bring 7, 1, 1, 3 and 1 tokens.
CAPACITY, SMALL_CAPACITY, WINDOW = 20, 8, 9

GROWTHS = Topic("cache")
IN_PLACE = {"preallocated": CAPACITY, "regrown": SMALL_CAPACITY, "shifted": WINDOW}
STORED = {"": 70, ".clone()": 10, ".detach()": 12, ".contiguous()": 8}


@dataclass(frozen=True)
class Slot:
    held: str  # An expression that can be assigned to.
    new: Value  # A name.

    @property
    def axis(self):
        return self.new.axes.index("j")

    def spell(self, pattern):
        """`$` is the cache, `@` the new tokens, `%` their count and `#` their axis.

        `…` indexes the axes before that one.
        """
        pattern = pattern.replace("%", "@.size(#)").replace("#", str(self.axis))
        pattern = pattern.replace("…", "torch::indexing::Slice(), " * self.axis)
        return pattern.replace("@", self.new.text).replace("$", self.held)

    def value(self, pattern="$"):
        return Value(self.spell(pattern), self.new.axes)


def for_each(f, slots, *patterns):
    f.add(*(slot.spell(pattern) for pattern in patterns for slot in slots))


def is_first(f, cache, slots, negated=False):
    tests = {"!$.defined()": "$.defined()", "start == 0": "start > 0"}
    if cache.starts_empty:
        tests = {"$.numel() == 0": "$.numel() > 0", "start == 0": "start > 0"}
    test = f.choices.pick("first step test", dict(zip(tests, (75, 25), strict=True)))
    return slots[0].spell(tests[test] if negated else test)


def join(f, cache, slots, order="$, @"):
    """Grows the cache by `cat`."""
    function = f.choices.pick("cat", {"torch::cat": 80, "at::cat": 12, "torch::concat": 8})

    def joined(slot):
        return slot.spell(f"{function}({{{order}}}, {number(f, slot.new.axes, 'j', 30)})")

    forms = {"if and else": 35, "reassigned": 35, "?:": 20, "always": 150 * cache.starts_empty}
    form = f.choices.pick("first step", forms)
    if form == "reassigned":
        slots = [Slot(slot.held, f.assignable(slot.new)) for slot in slots]
        with f.block(f"if ({is_first(f, cache, slots, negated=True)}) {{"):
            f.add(*(f"{slot.new.text} = {joined(slot)};" for slot in slots))
        for_each(f, slots, "$ = @" + f.choices.pick("stored", STORED) + ";")
        return [slot.new for slot in slots]
    if form == "if and else":
        with f.block(f"if ({is_first(f, cache, slots)}) {{", closing=None):
            for_each(f, slots, "$ = @;")
        with f.block("} else {"):
            f.add(*(f"{slot.held} = {joined(slot)};" for slot in slots))
    else:
        for slot in slots:
            first = f"{is_first(f, cache, [slot])} ? {slot.new.text} : " * (form == "?:")
            f.add(f"{slot.held} = {first}{joined(slot)};")
    return [slot.value() for slot in slots]


@GROWTHS.option(30)
def appended(f, cache, slots):
    return join(f, cache, slots)


@GROWTHS.option(5)
def prepended(f, cache, slots):
    return join(f, cache, slots, "@, $")


@GROWTHS.option(6)
def windowed(f, cache, slots):
    join(f, cache, slots)
    cuts = {
        f"$ = $.slice(#, -{WINDOW});": 50,
        f"if ($.size(#) > {WINDOW}) $ = $.narrow(#, $.size(#) - {WINDOW}, {WINDOW});": 50,
    }
    for_each(f, slots, f.choices.pick("window", cuts))
    return [slot.value() for slot in slots]


@GROWTHS.option(5)
def stacked(f, cache, slots):
    both = slots[0].held
    k, v = (f.assignable(slot.new) for slot in slots)
    with f.block(f"if ({is_first(f, cache, slots, negated=True)}) {{"):
        part = f.choices.pick("part", {"$[N]": 60, "$.select(0, N)": 25, "$.unbind(0)[N]": 15})
        for index, new in enumerate((k, v)):
            past = part.replace("N", str(index))
            f.add(Slot(both, new).spell(f"@ = torch::cat({{{past}, @}}, #);"))
    f.add(f"{both} = torch::stack({{{k.text}, {v.text}}});")
    return [k, v]


@GROWTHS.option(8)
def filled_once(f, cache, slots):
    with f.block(f"if ({is_first(f, cache, slots)}) {{"):
        for_each(f, slots, "$ = @" + f.choices.pick("stored", STORED) + ";")
    return [slot.value() for slot in slots]


def allocate(f, cache, slots):
    if cache.is_allocated:
        return
    with f.block(f"if ({is_first(f, cache, slots)}) {{"):
        for slot in slots:
            f.add(f"{slot.held} = {zeros(slot, IN_PLACE[cache.growth])};")


def zeros(slot, tokens):
    sizes = [tokens if axis == "j" else f"@.size({n})" for n, axis in enumerate(slot.new.axes)]
    return slot.spell(f"torch::zeros({{{listed(sizes)}}}, @.options())")


def write(f, cache, slots, start="start"):
    rows = "torch::indexing::Slice(START, START + %)"
    writes = {
        "$.narrow(#, START, %).copy_(@);": 30,
        "$.slice(#, START, START + %).copy_(@);": 15,
        "$.slice(#, START, START + %) = @;": 15,
        f"$.index_put_({{…{rows}}}, @);": 15,
        f"$.index({{…{rows}}}) = @;": 5,
        "$.index_put_({…torch::arange(START, START + %)}, @);": 5,
        "$.index_copy_(#, torch::arange(START, START + %), @);": 7,
        "{ auto rows = $.narrow(#, START, %); rows.copy_(@); }": 8,
        "for (int64_t n = 0; n < %; ++n) $.select(#, START + n).copy_(@.select(#, n));": 3,
    }
    statement = f.choices.pick("write", writes)
    cache.is_written_in_a_loop |= statement.startswith("for")
    for_each(f, slots, statement.replace("START", start))
    if cache.reads_unwritten_rows:
        return [slot.value() for slot in slots]
    reads = {
        "$.narrow(#, 0, END)": 45,
        "$.slice(#, 0, END)": 35,
        "$.index({…torch::indexing::Slice(0, END)})": 12,
        "$.slice(#, 0, END).contiguous()": 8,
    }
    end = f.variable(slots[0].value(f"{start} + %"), "const int64_t").text
    read = f.choices.pick("read", reads).replace("END", end)
    return [slot.value(read) for slot in slots]


@GROWTHS.option(28)
def preallocated(f, cache, slots):
    allocate(f, cache, slots)
    return write(f, cache, slots)


@GROWTHS.option(8)
def regrown(f, cache, slots):
    allocate(f, cache, slots)
    by_cat = f.choices.chance("regrown by cat", 40)
    with f.block(slots[0].spell("if (start + % > $.size(#)) {")):
        for slot in slots:
            if by_cat:
                f.add(slot.spell("$ = torch::cat({$, torch::zeros_like($)}, #);"))
                continue
            larger = f.variable(Value(zeros(slot, "2 * $.size(#)"))).text
            f.add(slot.spell(f"{larger}.narrow(#, 0, start).copy_($.narrow(#, 0, start));"))
            f.add(f"{slot.held} = {larger};")
    return write(f, cache, slots)


@GROWTHS.option(5)
def shifted(f, cache, slots):
    allocate(f, cache, slots)
    held = f.variable(Value(f"std::min<int64_t>(start, {WINDOW})"), "int64_t").text
    excess = f.variable(slots[0].value(f"{held} + % - {WINDOW}"), "const int64_t").text
    shifts = {
        "$.slice(#, 0, -N).copy_($.slice(#, N).clone());": 60,
        "$ = $.roll(-N, #);": 40,
    }
    with f.block(f"if ({excess} > 0) {{"):
        for_each(f, slots, f.choices.pick("shift left", shifts).replace("N", excess))
        f.add(f"{held} -= {excess};")
    return write(f, cache, slots, held)


@GROWTHS.option(10)
def none(f, cache, slots):
    return [slot.new for slot in slots]
