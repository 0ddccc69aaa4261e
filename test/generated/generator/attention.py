"""Puts one attention together, from its inputs to its context."""

import math
from dataclasses import replace

from . import heads, steps
from .axes import (
    arrange,
    batch_of,
    drop_single_query,
    fit,
    fixed_size,
    in_order,
    is_single_query,
    number,
    regroup,
)
from .choices import Topic
from .flow import with_control_flow
from .helpers import in_helper
from .products import PRODUCTS, sdpa
from .softmaxes import SOFTMAXES
from .source import Member, Value
from .storage import store

# The axes that come before the tokens. "Joined" heads arrive inside the channels.
RANKS = Topic("rank", {"3": 22, "2": 12, "4": 22, "5": 4, "joined heads": 40})
BATCHES = {"2": "", "3": "b", "4": "bh", "5": "bwh", "joined heads": "bh"}
KEY_HEADS = Topic("key heads", {"as many as q": 72, "grouped": 24, "one": 4})
ORDERS = Topic(
    "axis order",
    {
        "usual": 60,
        "tokens before heads": 12,
        "tokens first": 8,
        "channels before tokens": 6,
        "k transposed": 6,
        "each shuffled": 8,
    },
)
# What lies in a function of its own.
EXTENTS = Topic(
    "in a helper",
    {
        "nothing": 52,
        "attention": 22,
        "attention and head split": 7,
        "attention, transposing under a flag": 3,
        "weights": 7,
        "softmax": 5,
        "each product": 4,
    },
)
PROJECTIONS = Topic("projection", {"none": 55, "Linear": 35, "matmul": 6, "F::linear": 4})


class Attention:
    """The choices that hold for a whole class. `cut` names a place where the data flow ends."""

    def __init__(self, source, cut=None):
        self.source, self.choices, self.cut = source, source.choices, cut
        choices = source.choices
        self.rank = choices.choose(RANKS)
        self.batch = BATCHES[self.rank]
        self.key_heads = choices.choose(KEY_HEADS) if "h" in self.batch else "as many as q"
        if choices.chance("single query", 8 if "h" in self.batch else 35):
            source.sizes["i"] = 1
        if self.key_heads == "one":
            source.sizes["h"] = 1
        self.extent = choices.choose(EXTENTS)
        self.scale = choices.choose(steps.SCALES)
        self.mask = choices.choose(steps.MASKS)
        if self.mask == "causal" and source.sizes["i"] == 1:
            self.mask = "boolean"
        order = choices.choose(ORDERS)
        self.inputs = [self.input(role, order) for role in "qkv"]
        # What the code leaves open, so that the oracle must not insist on it.
        self.may_see_joined_heads = False
        self.has_plain_query_axis = True

    def input(self, role, order):
        head = "hr" if role == "q" and self.key_heads != "as many as q" else "h"
        batch = [head if axis == "h" else axis for axis in self.batch]
        token, channel = {"q": "id", "k": "jd", "v": "je"}[role]
        if self.rank == "joined heads":
            channel = batch.pop() + channel
        axes = [*batch, token, channel]
        if order == "tokens before heads" and head in batch:
            axes = [*batch[:-1], token, head, channel]
        elif order == "tokens first":
            axes = [token, *batch, channel]
        elif order == "channels before tokens" or (order == "k transposed" and role == "k"):
            axes = [*batch, channel, token]
        elif order == "each shuffled":
            axes = self.choices.shuffled("shuffled axes", axes)
        return Value(role, tuple(a for a in axes if a != "i" or self.source.sizes["i"] > 1))

    def factor(self):
        return 1.0 if self.scale == "none" else self.source.sizes["d"] ** -0.5

    def write(self, f):
        operands = self.operands(f, self.choices.choose(PROJECTIONS))
        if self.extent == "attention and head split":
            return in_helper(f, operands, self.whole_in_helper)
        operands = self.prepare(f, operands)
        if self.extent == "attention":
            return self.finish(f, store(f, in_helper(f, operands, self.under_control_flow)))
        if self.extent == "attention, transposing under a flag":
            return self.finish(f, store(f, self.transposing_helper(f, *operands)))
        return with_control_flow(f, operands, self.attend_and_finish)

    def operands(self, f, projection):
        q, k, v = self.inputs
        can_fuse = k.axes[:-1] == v.axes[:-1] and k.axes[-1].endswith("d")
        if not can_fuse or not self.choices.chance("k and v in one tensor", 20):
            return [self.project(f, value, projection) for value in f.take(self.inputs)]
        both = Value("torch::cat({k, v}, -1)", (*k.axes[:-1], f"{k.axes[-1]}+{v.axes[-1]}"))
        q, both = (self.project(f, value, projection) for value in f.take([q, both]))
        first, second = (fixed_size(f, value.axes[-1]) for value in (k, v))
        spelling = self.choices.pick("cut in two", {"split": 60, "slice": 25, "narrow": 15})
        if spelling == "split":
            both = f.variable(both.then(f"@.split({{{first}, {second}}}, -1)"))
            parts = ["@[0]", "@[1]"]
        else:
            both = f.named(both)
            rest = f"{first}, {second}" if spelling == "narrow" else first
            parts = [f"@.{spelling}(-1, 0, {first})", f"@.{spelling}(-1, {rest})"]
        both = replace(both, home="")
        return [q, store(f, both.then(parts[0], k.axes)), store(f, both.then(parts[1], v.axes))]

    def project(self, f, value, kind):
        """The weights are the identity, so that the oracle still knows each operand."""
        if kind == "none" or value.axes[-1][-1] not in "de":
            return value
        parts = value.axes[-1].split("+")
        width = sum(math.prod(self.source.sizes[letter] for letter in part) for part in parts)
        if kind == "Linear":
            options = f"torch::nn::LinearOptions({width}, {width}).bias(false)"
            layer = f.layer("torch::nn::Linear", options, "torch::nn::init::eye_(@->weight);")
            pattern = layer + self.choices.pick("layer call", {"(@)": 50, "->forward(@)": 50})
        else:
            name = self.source.fresh()
            f.member(Member("Tensor", name, f"torch::eye({width})", "parameter"))
            pattern = f"torch::matmul(@, {name})" if kind == "matmul" else f"F::linear(@, {name})"
        return store(f, value.then(pattern))

    def prepare(self, f, operands):
        q, k, v = (heads.split(f, value) for value in operands)
        if is_single_query(f) and self.choices.chance("query unsqueezed early", 25):
            q = fit(f, q, in_order((*q.axes, "i")))
        if not self.choices.chance("arranged at the product", 20):
            q, k, v = (arrange(f, value, in_order(value.axes)) for value in (q, k, v))
        q, k, v = (store(f, value) for value in (q, k, v))
        if not self.choices.chance("heads repeated late", 45):
            k, v = heads.repeat(f, q, k, v)
        return q, k, v

    def finish(self, f, context):
        return heads.join(f, context) if self.rank == "joined heads" else context

    def attend_and_finish(self, f, *operands):
        return self.finish(f, self.attend(f, *operands))

    def under_control_flow(self, f, *operands):
        return with_control_flow(f, operands, self.attend)

    def whole_in_helper(self, f, *operands):
        # A shared helper's arguments are wrapped, and their heads are still joined.
        self.may_see_joined_heads = self.rank == "joined heads" and (not f.owner or f.captures)
        return with_control_flow(f, self.prepare(f, operands), self.attend_and_finish)

    def transposing_helper(self, f, q, k, v):
        usual = in_order(k.axes)
        transposed = (*usual[:-2], "d", "j")
        is_transposed = self.choices.chance("k arrives transposed", 50)
        literal = str(is_transposed).lower()

        def body(helper, q, k, v):
            name = self.source.name_of("transposed")
            if helper.captures or self.choices.chance("flag is a member", 25):
                helper.setting("bool", "transposed", literal)
            else:
                helper.parameters[name] = ("bool", literal)
            if self.choices.chance("conditional operator", 40):
                k = helper.variable(helper.named(k).then(f"({name} ? @ : @.transpose(-2, -1))"))
            else:
                k = steps.apply(helper, k, "@.transpose(-2, -1)", f"if (!{name}) ")
            return self.under_control_flow(helper, q, replace(k, axes=transposed), v)

        return in_helper(f, [q, arrange(f, k, transposed if is_transposed else usual), v], body)

    def attend(self, f, q, k, v):
        """The context, with q's batch axes in their usual order whatever the products are."""
        batch = batch_of(q)
        if not self.cut and self.choices.chance("SDPA", 15):
            context = self.one_call(f, q, k, v)
        else:
            context = self.two_products(f, q, k, v)
        context = drop_single_query(f, context)
        context = arrange(f, context, in_order(context.axes))
        return regroup(f, context, (*batch, *context.axes[len(batch_of(context)) :]))

    def one_call(self, f, q, k, v):
        options = {}
        if self.mask == "causal":
            options["causal"] = "true"
        elif self.mask != "none":
            options["mask"] = f.mask() + ".unsqueeze(0)" * is_single_query(f)
        if self.scale in ("none", "q"):
            options["scale"] = "1.0"
        if self.scale == "q":
            q = steps.scale(f, q)
        if batch_of(q) != batch_of(k) and self.choices.chance("enable_gqa", 70):
            options["enable_gqa"] = "true"
        else:
            k, v = heads.repeat(f, q, k, v)
        return sdpa(f, q, k, v, options)

    def match_heads(self, f, q, k, v, product):
        if batch_of(q) == batch_of(k):
            return q, k, v
        if product not in ("matmul", "einsum") or not self.choices.chance("heads broadcast", 45):
            return q, *heads.repeat(f, q, k, v)
        if self.key_heads == "one":
            return q, *(replace(x, axes=heads.with_heads(x, "hr")) for x in (k, v))
        # In an equation, nothing tells the heads of a group from the queries.
        self.has_plain_query_axis &= product != "einsum"
        place = q.axes.index("hr")
        return store(f, regroup(f, q, (*q.axes[:place], "h", "r", *q.axes[place + 1 :]))), k, v

    def two_products(self, f, q, k, v):
        first = second = self.choices.choose(PRODUCTS, f, q)
        if first != "vector_matmul" and self.choices.chance("mixed products", 8):
            second = self.choices.pick("second product", {"matmul": 60, "einsum": 40})
        unfolded = batch_of(q)
        needs_one_batch_axis = first in ("bmm", "baddbmm")
        if len(unfolded) > 1 and (needs_one_batch_axis or self.choices.chance("folded", 5)):
            q, k, v = (heads.fold(f, value) for value in (q, *heads.repeat(f, q, k, v)))
        else:
            q, k, v = self.match_heads(f, q, k, v, first)

        def weights(g, q, k):
            return self.weights(g, q, k, first, unfolded)

        if self.extent == "weights":
            p = store(f, in_helper(f, [q, k], weights))
        else:
            p = weights(f, q, k)
        if self.cut == "weights":
            p = steps.apply(f, p, "(@ > 0.1).to(torch::kFloat)")
        return self.multiply(f, second, p, v, "j")

    def multiply(self, f, product, left, right, inner):
        def body(g, left, right):
            return PRODUCTS.writers[product](g, left, right, inner)

        is_in_helper = self.extent == "each product"
        return store(f, in_helper(f, [left, right], body) if is_in_helper else body(f, left, right))

    def weights(self, f, q, k, product, unfolded):
        power = 0.25 if self.scale == "q and k" else 0.5
        if self.scale in ("q", "q and k"):
            q = steps.scale(f, q, power)
        if self.scale in ("k", "q and k"):
            k = steps.scale(f, k, power)
        scores = self.multiply(f, product, q, k, "d")
        if self.cut == "scores":
            scores = steps.apply(f, scores, "torch::ones_like(@)")
        if is_single_query(f) and self.choices.chance("scores squeezed", 60):
            scores = store(f, drop_single_query(f, scores))
        elif self.choices.chance("scores rearranged", 50):
            scores = store(f, arrange(f, scores, in_order(scores.axes)))
        if self.scale in ("scores", "in place"):
            scores = steps.scale(f, scores, in_place=self.scale == "in place")

        is_folded = len(batch_of(scores)) < len(unfolded)
        if is_folded and self.choices.chance("scores unfolded", 40):
            scores = arrange(f, scores, in_order(scores.axes))
            scores = store(f, regroup(f, scores, (*unfolded, *scores.axes[1:])))
            scores = heads.fold(f, steps.mask(f, scores, self.mask))
        else:
            scores = steps.mask(f, scores, self.mask)
        scores = steps.harmless_steps(f, scores, steps.ON_SCORES)
        is_in_helper = self.extent == "softmax"
        p = in_helper(f, [scores], self.softmax) if is_in_helper else self.softmax(f, scores)
        return steps.harmless_steps(f, store(f, p), steps.ON_WEIGHTS)

    def softmax(self, f, scores):
        if self.cut == "softmax":
            return scores.then("@.sigmoid()")
        return self.choices.write(SOFTMAXES, f, scores, number(f, scores.axes, "j", negative=78))
