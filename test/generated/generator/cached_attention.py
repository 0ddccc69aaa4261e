"""Attention that is called once for each step, with a cache between its inputs and its products."""

from dataclasses import replace

from . import heads
from .attention import PROJECTIONS, Attention
from .axes import arrange, batch_of, in_order
from .cache import Cache
from .choices import Topic
from .flow import with_control_flow
from .helpers import in_helper
from .storage import store

CACHED_ORDERS = Topic(
    "cached as",
    {
        "usual": 55,
        "it arrives": 15,
        "tokens before heads": 10,
        "k transposed": 6,
        "folded": 8,
        "joined heads": 10,
    },
)
# Stand-ins for a rotary embedding, which leave the keys as they are.
EMBEDDINGS = {
    "@": 55,
    "(@ * torch::ones({1}) + @.flip(-1) * torch::zeros({1}))": 25,
    "torch::cat({@.slice(-1, 0, 1) * 1.0, @.slice(-1, 1) * 1.0}, -1)": 12,
    "a scratch tensor": 8,
}


class CachedAttention(Attention):
    def __init__(self, source):
        super().__init__(source)
        self.cache = Cache(source)
        source.sizes["e"] = source.sizes["d"] if self.cache.is_shared else 16
        possible = {
            "k transposed": not self.cache.is_shared,
            "folded": len(self.batch) > 1,
            "tokens before heads": "h" in self.batch,
            "joined heads": self.rank == "joined heads" and self.key_heads != "one",
        }
        orders = {name: w * possible.get(name, True) for name, w in CACHED_ORDERS.weights.items()}
        orders["it arrives"] *= not self.cache.is_shared
        self.order = self.choices.pick(CACHED_ORDERS.name, orders)
        self.repeats_first = self.order == "folded" or (
            self.order != "joined heads" and self.choices.chance("repeated before the cache", 8)
        )
        self.projection = self.choices.choose(PROJECTIONS)
        # The oracle's mask hides unwritten rows, and nothing else.
        if self.mask == "causal" or (self.mask == "none" and self.cache.reads_unwritten_rows):
            self.mask = "boolean"

    def cached_axes(self, value):
        *batch, token, channel = usual = in_order(value.axes)
        if self.order == "tokens before heads":
            return (*batch[:-1], token, batch[-1], channel)
        if self.order == "k transposed" and channel == "d":
            return (*batch, channel, token)
        return value.axes if self.order == "it arrives" else usual

    def embed(self, f, k):
        pattern = self.choices.pick("embedding", EMBEDDINGS)
        if pattern != "a scratch tensor":
            return k if pattern == "@" else store(f, f.named(k).then(pattern))
        k = f.named(k)
        scratch = f.variable(k.then("torch::empty_like(@)"))
        for part in ("0, 1", "1"):
            f.add(f"{scratch.text}.slice(-1, {part}) = {k.text}.slice(-1, {part}) * 1.0;")
        return scratch

    def new_tokens(self, f):
        """q, and k and v as the cache takes them."""
        q, k, v = self.operands(f, self.projection if f.owner else "none")
        q = heads.split(f, q)
        if self.order == "joined heads":
            return q, *(store(f, arrange(f, x, joined_order(x))) for x in (k, v))
        k, v = self.embed(f, heads.split(f, k)), heads.split(f, v)
        if self.repeats_first:
            k, v = heads.repeat(f, q, k, v)
        if self.order == "folded":
            return [heads.fold(f, arrange(f, x, in_order(x.axes))) for x in (q, k, v)]
        return q, *(store(f, arrange(f, x, self.cached_axes(x))) for x in (k, v))

    def write_only(self, f):
        """A second writer, which fills the cache and attends to nothing."""
        q, k, v = self.new_tokens(f)
        self.cache.update(f, k, v)
        return q

    def write(self, f, has_other_writer=False):
        q, k, v = self.new_tokens(f)
        has_prefill = (
            self.cache.growth != "none"
            and not (self.cache.reads_unwritten_rows or has_other_writer)
            and self.choices.chance("prefill reads the new tokens", 12)
        )
        if has_prefill:
            q, k, v = (replace(f.named(x), home="") for x in (q, k, v))
        held = self.cache.update(f, k, v)
        # From here on, the inputs do not show how many keys there are.
        f.inputs = [value for value in f.inputs if "j" not in value.axes]
        if has_prefill:
            with f.block("if (start == 0) {"):
                f.give(self.read(f, q, k, v))
        return self.read(f, q, *held)

    def read(self, f, *operands):
        operands = self.prepare(f, operands)
        if self.extent.startswith("attention"):
            return self.finish(f, store(f, in_helper(f, operands, self.under_control_flow)))
        return with_control_flow(f, operands, self.attend_and_finish)

    def finish(self, f, context):
        return context if self.order == "folded" else super().finish(f, context)


def joined_order(value):
    (channels,) = (axis for axis in value.axes if axis[-1] in "de")
    return (*(axis for axis in batch_of(value) if axis != channels), "j", channels)
