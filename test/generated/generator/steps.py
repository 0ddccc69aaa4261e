"""What happens between the products besides the softmax: scales, masks, casts and dropout."""

from .axes import arrange, fixed_size, in_order, is_single_query, size_from_input
from .choices import Topic
from .helpers import in_helper
from .storage import store

SCALES = Topic("scale", {"scores": 55, "none": 15, "q": 18, "k": 4, "q and k": 3, "in place": 5})
MASKS = Topic("mask", {"none": 40, "boolean": 30, "additive": 20, "causal": 10})

# A pattern that ends in a semicolon is a statement. None of these changes the result.
ON_SCORES = {
    "@.to(torch::kFloat)": 35,
    "@.to(torch::kDouble).to(torch::kFloat)": 5,
    "@.contiguous()": 10,
    "@.clamp(-1e4, 1e4)": 15,
    "@.clamp_max_(1e4);": 5,
    "(@ + 0.01)": 10,
    "@ += 0.01;": 5,
    "(torch::tanh(@ / 1e4) * 1e4)": 10,
    "@.masked_fill_(@ > 1e4, 0);": 5,
}
ON_WEIGHTS = {
    "torch::dropout(@, 0.1, false)": 25,
    "F::dropout(@, F::DropoutFuncOptions().p(0.1).training(false))": 12,
    "a dropout layer": 30,
    "@.to(torch::kFloat)": 15,
    "@.contiguous()": 4,
    "torch::nan_to_num(@)": 4,
    "@.clamp(0, 1)": 3,
    "(@ * torch::ones({1}))": 4,
    "@.mul_(1.0);": 3,
}


def apply(f, value, pattern, condition=""):
    """Applies an expression or a statement, perhaps under an `if` or a `for`."""
    if not pattern.endswith(";") and not condition:
        return store(f, value.then(pattern))
    value = f.assignable(value)
    if not pattern.endswith(";"):
        pattern = f"@ = {pattern[1:-1] if pattern[0] == '(' else pattern};"
    f.add(condition + pattern.replace("@", value.text))
    return value


def harmless_steps(f, value, patterns):
    def step(g, x):
        pattern = g.choices.pick("step", patterns)
        if pattern == "a dropout layer":
            pattern = g.layer("torch::nn::Dropout", "0.0") + "(@)"
        place = g.choices.pick("step under", {"nothing": 80, "if": 16, "for": 4})
        condition = f"if ({g.flag()}) " if place == "if" else "for (int m = 0; m < 2; ++m) "
        return apply(g, x, pattern, "" if place == "nothing" else condition)

    for _ in range(f.choices.pick("steps", {0: 55, 1: 35, 2: 8, 3: 2})):
        is_in_helper = f.choices.chance("step in a helper", 6)
        value = store(f, in_helper(f, [value], step)) if is_in_helper else step(f, value)
    return value


def scale(f, value, power=0.5, in_place=False):
    """Divides by the number of channels to this power."""
    if power == 0.5 and f.choices.chance("scale by sqrt", 50):
        depth = size_from_input(f, "d") or fixed_size(f, "d")
        sign, method, number = "/", "div", f"std::sqrt(static_cast<double>({depth}))"
    else:
        factor = f.source.sizes["d"] ** -power
        sign, method, number = "*", "mul", f.setting("double", ("scale", power), factor)
    if in_place:
        spellings = {f"@.{method}_(#);": 60, f"@ {sign}= #;": 40}
    else:
        spellings = {f"(@ {sign} #)": 85, f"@.{method}(#)": 10, "(# * @)": 10 * (sign == "*")}
    return apply(f, value, f.choices.pick("scaling", spellings).replace("#", number))


def mask(f, scores, kind):
    """The mask has the axes i and j, or only j for a single query. True keeps a score."""
    if kind == "none":
        return scores
    mask_axes = ("j",) if is_single_query(f) else ("i", "j")
    if scores.axes[-len(mask_axes) :] != mask_axes:
        scores = arrange(f, scores, in_order(scores.axes))
    if kind == "additive":
        spellings = {"(@ + #)": 65, "@ += #;": 20, "@.add_(#);": 8, "torch::add(@, #)": 7}
    else:
        spellings = {
            "@.masked_fill(# == 0, -1e9)": 40,
            "@.masked_fill(#.logical_not(), -std::numeric_limits<float>::infinity())": 25,
            "@.masked_fill_(~#, -1e9);": 25,
            "torch::where(#, @, -1e9)": 10,
        }
    pattern = f.choices.pick("masking", spellings)
    if kind == "causal":
        scores = f.named(scores)
        ones = f"torch::ones({{{scores.text}.size(-2), {scores.text}.size(-1)}}, torch::kBool)"
        return apply(f, scores, pattern.replace("#", f"{ones}.tril()"))
    condition = f"if ({f.mask()}.defined()) " if f.choices.chance("optional mask", 45) else ""
    return apply(f, scores, pattern.replace("#", f.mask()), condition)
