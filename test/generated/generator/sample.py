"""One generated class, with all that is needed to check it."""

from dataclasses import dataclass

from .attention import Attention
from .choices import Choices
from .look_alikes import LOOK_ALIKES
from .owners import KINDS, Owner
from .source import Function, Source, indented, listed

LOOK_ALIKE_PERCENT = 15
PREAMBLE = """#include <torch/torch.h>
using torch::Tensor;
namespace F = torch::nn::functional;
using Prepare = std::function<void(torch::nn::Module*)>;
"""
RUN = "Tensor run(Tensor q, Tensor k, Tensor v, Tensor mask, bool flag, const Prepare& prepare) {"


@dataclass(frozen=True)
class Sample:
    seed: int
    number: int
    choices: Choices
    text: str  # Declarations, the last of which is `run`: see oracle.h.
    truth: str | None  # The initializer of an `oracle::Truth`. A look-alike has none.
    # Where --kv-at=cache should put k and v: "cache", "product", or "no cache" if there is none.
    place: str = "no cache"


def describe(attention, context):
    present = "".join("".join(value.axes) for value in attention.inputs)
    sizes = [size if letter in present else 1 for letter, size in attention.source.sizes.items()]
    inputs = listed(f'"{" ".join(value.axes)}"' for value in attention.inputs)
    masks = {"none": "kNone", "additive": "kAdditive"}
    fields = {
        "sizes": f"{{{listed(sizes)}}}",
        "inputs": f"{{{inputs}}}",
        "output": f'"{" ".join(context.axes)}"',
        "scale": attention.factor(),
        "mask": f"oracle::Mask::{masks.get(attention.mask, 'kBoolean')}",
        "may_see_joined_heads": str(attention.may_see_joined_heads).lower(),
        "has_plain_query_axis": str(attention.has_plain_query_axis).lower(),
    }
    return f"{{{listed(f'.{name} = {value}' for name, value in fields.items())}}}"


def generate(seed, number, plain=frozenset()):
    """The same arguments always give the same class. Topics in `plain` take their first option."""
    choices = Choices(f"{seed}/{number}", plain)
    source = Source(choices)
    owner = Owner(source, choices.choose(KINDS))
    f = Function(source, owner)
    if not choices.chance("method name", 10):
        f.name = "forward"
    owner.methods.append((f, ""))

    if choices.stream("is a look-alike").randrange(100) < LOOK_ALIKE_PERCENT:
        result, truth = choices.write(LOOK_ALIKES, f), None
    else:
        attention = Attention(source)
        result = attention.write(f)
        truth = describe(attention, result)
    f.give(result)

    run = [*owner.construction(), f"prepare({'&model' if owner.is_module else 'nullptr'});"]
    run.append(f"return model.{f.name}{f.arguments()};")
    lines = [*source.declarations, *owner.lines(), RUN, *indented(run), "}"]
    return Sample(seed, number, choices, "\n".join(lines) + "\n", truth)
