"""Moves a part of the computation into another function.

Each option takes the caller, the tensors to pass, and `body(function, *tensors)`, which writes the
part and returns its result.
"""

from .choices import Topic
from .owners import Owner
from .source import Function, Member, Value

HELPERS = Topic("helper")


def in_helper(f, values, body):
    return f.choices.write(HELPERS, f, values, body)


def call(helper, callee, inputs, body):
    result = body(helper, *inputs)
    helper.give(result)
    return Value(callee + helper.arguments(), result.axes)


@HELPERS.option(30)
def free(f, values, body):
    helper = Function(f.source, caller=f)
    result = call(helper, helper.name, helper.take(values), body)
    prefix = f.choices.pick("linkage", {"": 40, "static ": 30, "inline ": 30})
    f.source.declarations += helper.definition(f"{prefix}Tensor {helper.name}")
    return result


@HELPERS.option(35, when=lambda f, *_: f.owner)
def method(f, values, body):
    helper = Function(f.source, f.owner, f)
    f.owner.methods.append((helper, ""))
    return call(helper, helper.name, helper.take(values), body)


@HELPERS.option(8, when=lambda f, *_: f.owner)
def static(f, values, body):
    helper = Function(f.source, caller=f)
    f.owner.methods.append((helper, "static "))
    return call(helper, helper.name, helper.take(values), body)


@HELPERS.option(4)
def template(f, values, body):
    helper = Function(f.source, caller=f)
    result = call(helper, helper.name, helper.take(values, "const T&"), body)
    f.source.declarations += helper.definition(f"template <class T> Tensor {helper.name}")
    return result


@HELPERS.option(4)
def lambda_(f, values, body):
    helper = Function(f.source, caller=f)
    result = call(helper, helper.name, helper.take(values), body)
    f.add(*helper.definition(f"auto {helper.name} = []", " -> Tensor", "};"))
    return result


@HELPERS.option(6)
def capturing_lambda(f, values, body):
    helper = Function(f.source, f.owner, f, captures=True)
    if f.choices.chance("captured operands", 30):
        helper.inputs = [Value(f.variable(value).text, value.axes) for value in values]
    else:
        helper.take(values)
    result = call(helper, helper.name, helper.inputs, body)
    f.add(*helper.definition(f"auto {helper.name} = [&]", " -> Tensor", "};"))
    return result


@HELPERS.option(13, when=lambda f, *_: f.owner and not f.owner.is_submodule)
def submodule(f, values, body):
    kind = f.owner.kind if f.owner.kind in ("Cloneable", "plain struct") else "TORCH_MODULE"
    owner = Owner(f.source, kind, is_submodule=True)
    helper = Function(f.source, owner, f)
    helper.name = "forward"
    owner.methods.append((helper, ""))
    name = f.source.fresh()
    if owner.is_module:
        holder = owner.holder_type()
        f.member(Member(holder, name, f"{holder}()", "module"))
        callee = name + f.choices.pick("submodule call", {"->forward": 60, "": 40})
    else:
        callee = f.member(Member(owner.name, name)) + ".forward"
    result = call(helper, callee, helper.take(values), body)
    f.source.declarations += owner.lines()
    f.source.multiplies_in_submodule |= any(set("de") & set("".join(x.axes)) for x in values)
    return result
