"""Where a value is kept between two steps."""

from .choices import Topic
from .source import Member, Value, bare

STORAGE = Topic("storage")


def store(f, value):
    return value if value.text.isidentifier() else f.choices.write(STORAGE, f, value)


def through(f, value, statement, use="$"):
    name = f.source.fresh()
    f.add(statement.replace("$", name).replace("@", bare(value.text)))
    return Value(use.replace("$", name), value.axes)


@STORAGE.option(40)
def variable(f, value):
    return f.variable(value)


@STORAGE.option(20)
def inline(f, value):
    return value


@STORAGE.option(40, when=lambda f, value: value.home)
def same_variable(f, value):
    f.add(f"{value.home} = {bare(value.text)};")
    return Value(value.home, value.axes, value.home)


@STORAGE.option(4)
def assigned_later(f, value):
    return through(f, value, "Tensor $; $ = @;")


@STORAGE.option(4)
def reference(f, value):
    return through(f, value, "const Tensor& $ = @;")


@STORAGE.option(2, when=lambda f, value: f.owner)
def member(f, value):
    name = f.member(Member("Tensor", f.source.fresh()))
    f.add(f"{name} = {bare(value.text)};")
    return Value(name, value.axes)


@STORAGE.option(1)
def binding(f, value):
    return through(f, value, "auto [$, $_] = std::make_pair(@, 0);")


@STORAGE.option(1)
def tuple_(f, value):
    return through(f, value, "auto $ = std::make_tuple(0, @);", "std::get<1>($)")


@STORAGE.option(1)
def vector(f, value):
    return through(f, value, "std::vector<Tensor> $; $.push_back(@);", "$[0]")


@STORAGE.option(1)
def optional(f, value):
    return through(f, value, "std::optional<Tensor> $ = @;", "$.value()")


@STORAGE.option(0.5)
def dereferenced_optional(f, value):
    return through(f, value, "std::optional<Tensor> $ = @;", "(*$)")


@STORAGE.option(1)
def struct(f, value):
    type = f.source.fresh(["State"])
    f.source.declarations.append(f"struct {type} {{ Tensor first, second; }};")
    return through(f, value, f"{type} $; $.second = @;", "$.second")
