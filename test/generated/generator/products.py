"""The spellings of a product.

Each option multiplies `left` (q, or the weights) by `right` (k or v), and sums over `inner`.
"""

from .axes import arrange, batch_of, fit, in_order, is_single_query
from .choices import Topic
from .source import Value, bare, listed
from .storage import store

PRODUCTS = Topic("product")
FORMS = {"function": 62, "method": 25, "at::": 7, "_out": 3, "_outf": 1.5, "at::_ops::": 1.5}


def operator(f, name, arguments, axes):
    form = f.choices.pick("form", FORMS | ({"method": 0} if name == "linear" else {}))
    if name == "linear" and form in ("_outf", "at::_ops::"):
        arguments = [*arguments, "std::nullopt"]  # These forms have no default for the bias.
    if form == "method":
        return Value(f"{arguments[0]}.{name}({listed(arguments[1:])})", axes)
    if form.startswith("_out"):
        out = f.variable(Value("torch::empty({0})", axes))
        arguments = [out.text, *arguments] if form == "_out" else [*arguments, out.text]
        f.add(f"torch::{name}{form}({listed(arguments)});")
        return out
    callees = {"function": "torch::@", "at::": "at::@", "at::_ops::": "at::_ops::@::call"}
    return Value(f"{callees[form].replace('@', name)}({listed(arguments)})", axes)


def operand(f, value, axes):
    value = fit(f, value, axes)
    return (store(f, value) if f.choices.chance("operand stored", 15) else value).text


def is_swapped(f):
    """Whether k or v comes first, as it usually does beside a single query."""
    return f.choices.chance("operands swapped", 45 if is_single_query(f) else 8)


def column_of(right, inner):
    (column,) = set(right.axes) - {inner, *batch_of(right)}
    return column


def matrices(f, left, right, inner, second_transposed=False):
    """The two arguments of a matrix product, and the axes of its result."""
    batch, row, column = batch_of(left), "i", column_of(right, inner)
    if is_swapped(f):
        left, right, row, column = right, left, column, row
    second = (column, inner) if second_transposed else (inner, column)
    arguments = [operand(f, left, (*batch, row, inner)), operand(f, right, (*batch, *second))]
    return arguments, (*batch, row, column)


def has_batch(f, left, *_):
    return bool(batch_of(left))


def has_no_batch(f, left, *_):
    return not batch_of(left)


def is_vector(f, left, *_):
    return len(left.axes) == 1


@PRODUCTS.option(50)
def matmul(f, left, right, inner):
    return operator(f, "matmul", *matrices(f, left, right, inner))


@PRODUCTS.option(15, when=has_batch)
def bmm(f, left, right, inner):
    return operator(f, "bmm", *matrices(f, left, right, inner))


@PRODUCTS.option(3, when=has_batch)
def baddbmm(f, left, right, inner):
    arguments, axes = matrices(f, left, right, inner)
    return operator(f, "baddbmm", ["torch::zeros({1})", *arguments, "1.0", "1.0"], axes)


@PRODUCTS.option(40, when=has_no_batch)
def mm(f, left, right, inner):
    return operator(f, "mm", *matrices(f, left, right, inner))


@PRODUCTS.option(5, when=has_no_batch)
def addmm(f, left, right, inner):
    arguments, axes = matrices(f, left, right, inner)
    return operator(f, "addmm", ["torch::zeros({1})", *arguments, "1.0", "1.0"], axes)


@PRODUCTS.option(12, when=has_no_batch)
def linear(f, left, right, inner):
    arguments, axes = matrices(f, left, right, inner, second_transposed=True)
    if f.choices.chance("F::linear", 40):
        return Value(f"F::linear({listed(arguments)})", axes)
    return operator(f, "linear", arguments, axes)


@PRODUCTS.option(90, when=is_vector)
def mv(f, left, right, inner):
    column = column_of(right, inner)
    return operator(f, "mv", [operand(f, right, (column, inner)), left.text], (column,))


@PRODUCTS.option(30, when=is_vector)
def vector_matmul(f, left, right, inner):
    # The manual takes an operand of unknown rank for a matrix, so the code has to show a vector.
    if inner == "d":
        left = left.then(f.choices.pick("vector", {"@.view({-1})": 60, "@.flatten()": 40}))
    column = column_of(right, inner)
    if is_swapped(f):
        arguments = [operand(f, right, (column, inner)), left.text]
    else:
        arguments = [left.text, operand(f, right, (inner, column))]
    return operator(f, "matmul", arguments, (column,))


@PRODUCTS.option(12)
def einsum(f, left, right, inner):
    result = in_order({*left.axes, *right.axes} - {inner})
    if f.choices.chance("einsum result shuffled", 10):
        result = tuple(f.choices.shuffled("einsum result", result))
    if is_swapped(f):
        left, right = right, left
    terms = [left.axes, right.axes, result]
    alphabet = f.choices.shuffled("einsum letters", "bhqkdnmtij")
    letters = dict(zip(in_order({*left.axes, *right.axes}), alphabet, strict=False))
    batch = batch_of(left)
    is_leading = all(term[: len(batch)] == batch == batch_of(Value("", term)) for term in terms)
    if batch and is_leading and f.choices.chance("ellipsis", 20):
        letters |= dict.fromkeys(batch, "") | {batch[0]: "..."}
    equation = "{},{}->{}".format(*("".join(map(letters.get, term)) for term in terms))
    return Value(f'torch::einsum("{equation}", {{{bare(left.text)}, {bare(right.text)}}})', result)


def sdpa(f, q, k, v, options):
    """`options` are the arguments after v, of which the defaults at the end are left out."""
    batch = batch_of(q)
    arguments = [operand(f, q, (*batch, "i", "d"))]
    arguments += [arrange(f, x, in_order(x.axes)).text for x in (k, v)]
    defaults = {"mask": "{}", "dropout": "0.0", "causal": "false", "scale": "std::nullopt"}
    values = list((defaults | options).items())
    while values and values[-1][0] not in options:
        values.pop()
    namespace = f.choices.pick("SDPA namespace", {"torch": 60, "at": 40})
    arguments += [value for _, value in values]
    call = f"{namespace}::scaled_dot_product_attention({listed(arguments)})"
    return Value(call, (*batch, "i", "e"))
