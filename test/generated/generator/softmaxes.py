"""The spellings of a softmax. Each option takes the scores and the number of their key axis."""

from .choices import Topic
from .source import Member

SOFTMAXES = Topic("softmax")


def can_derive(f, *_):
    return f.owner and f.owner.may_have_leaf()


@SOFTMAXES.option(45)
def function(f, scores, axis):
    return scores.then(f"torch::softmax(@, {axis})")


@SOFTMAXES.option(15)
def method(f, scores, axis):
    return scores.then(f"@.softmax({axis})")


@SOFTMAXES.option(7)
def functional(f, scores, axis):
    options = f.choices.pick("options", {"F::SoftmaxFuncOptions(#)": 60, "#": 40})
    return scores.then(f"F::softmax(@, {options.replace('#', str(axis))})")


@SOFTMAXES.option(4)
def with_dtype(f, scores, axis):
    return scores.then(f"at::softmax(@, {axis}, torch::kFloat)")


@SOFTMAXES.option(1)
def internal(f, scores, axis):
    return scores.then(f"at::_softmax(@, {axis}, false)")


@SOFTMAXES.option(9)
def layer(f, scores, axis):
    name = f.layer("torch::nn::Softmax", axis)
    return scores.then(name + f.choices.pick("layer call", {"(@)": 50, "->forward(@)": 50}))


@SOFTMAXES.option(1)
def sequential(f, scores, axis):
    layers = f"torch::nn::Softmax({axis}), torch::nn::Dropout(0.0)"
    return scores.then(f.layer("torch::nn::Sequential", layers) + "->forward(@)")


@SOFTMAXES.option(3)
def log_softmax(f, scores, axis):
    spellings = {"@.log_softmax(#).exp()": 50, "torch::exp(torch::log_softmax(@, #))": 50}
    return scores.then(f.choices.pick("log_softmax", spellings).replace("#", str(axis)))


@SOFTMAXES.option(5)
def exp_over_sum(f, scores, axis):
    shifts = {"@": 40, "(@ - @.amax(#, true))": 30, "(@ - std::get<0>(@.max(#, true)))": 30}
    shifted = f.named(scores).then(f.choices.pick("shift", shifts).replace("#", str(axis)))
    powers = f.variable(shifted.then(f.choices.pick("exp", {"@.exp()": 50, "torch::exp(@)": 50})))
    sums = {
        "(@ / @.sum(#, true))": 60,
        "@.div(torch::sum(@, #, true))": 15,
        "(@ / @.sum(#).unsqueeze(#))": 15,
        "(@ / (@.sum(#, true) + 1e-12))": 10,
    }
    return powers.then(f.choices.pick("sum", sums).replace("#", str(axis)))


@SOFTMAXES.option(2)
def policy(f, scores, axis):
    type, name = f.source.fresh(["Rule"]), f.source.fresh()
    body = f"Tensor operator()(const Tensor& x) const {{ return x.softmax({axis}); }}"
    f.source.declarations.append(f"struct {type} {{ {body} }};")
    return scores.then(f.member(Member(type, name, "{}", is_policy=True)) + "(@)")


@SOFTMAXES.option(2, when=can_derive)
def crtp(f, scores, axis):
    name, const = f.source.fresh(["step"]), f.owner.qualifiers()
    f.owner.is_crtp = True
    f.owner.leaf_lines.append(f"Tensor {name}(Tensor x){const} {{ return x.softmax({axis}); }}")
    return scores.then(f"static_cast<Derived{const}*>(this)->{name}(@)")


@SOFTMAXES.option(2, when=can_derive)
def virtual(f, scores, axis):
    name = f.source.fresh(["step"])
    head = f"Tensor {name}(const Tensor& x){f.owner.qualifiers()}"
    in_base = f.choices.pick("virtual in the base", {"= 0;": 70, "{ return x; }": 30})
    f.owner.declarations.append(f"virtual {head} {in_base}")
    f.owner.leaf_lines.append(f"{head} override {{ return torch::softmax(x, {axis}); }}")
    return scores.then(f"{name}(@)")
