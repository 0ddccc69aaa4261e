"""Where a cache lives between two calls.

Each option makes the cache's fields reachable in a function, and returns a pattern with `@` in the
place of a field's name.
"""

from .choices import Topic
from .source import Member

HOLDERS = Topic("held in")
# Only the class's own methods reach these.
INSIDE = {"members", "member_struct", "shared_pointer", "member_vector"}


def given(f, cache, type, name, initializer="{}"):
    """A variable of the caller's, by reference."""
    cache.variables[name] = f"{type} {name} = {initializer};"
    return f.argument(f"{type}&", name)


def layer(f, cache):
    cache.variables["layer"] = "int64_t layer = 1;"
    return f.argument("int64_t", "layer")


@HOLDERS.option(25)
def members(f, cache):
    for field in cache.fields:
        f.member(field)
    return "@"


@HOLDERS.option(12)
def parameters(f, cache):
    for field in cache.fields:
        given(f, cache, field.type, field.name, field.initializer or "{}")
    return "@"


@HOLDERS.option(15)
def struct(f, cache):
    return given(f, cache, cache.type, "past") + ".@"


@HOLDERS.option(8)
def pointer(f, cache):
    given(f, cache, cache.type, "past")
    f.parameters["past"] = (f"{cache.type}*", "&past")
    return "past->@"


@HOLDERS.option(4)
def optional(f, cache):
    given(f, cache, f"std::optional<{cache.type}>", "past")
    f.add("if (!past) past.emplace();")
    return "past->@"


@HOLDERS.option(8)
def passed_and_returned(f, cache):
    given(f, cache, cache.type, "next")
    f.parameters["past"] = (cache.type, "next")
    cache.last_statement = "next = past;"
    return "past.@"


@HOLDERS.option(8)
def member_struct(f, cache):
    return f.member(Member(cache.type, "past")) + ".@"


@HOLDERS.option(4)
def shared_pointer(f, cache):
    type = cache.type
    return (
        f.member(Member(f"std::shared_ptr<{type}>", "past", f"std::make_shared<{type}>()")) + "->@"
    )


@HOLDERS.option(8)
def vector_of_structs(f, cache):
    type = f"std::vector<{cache.type}>"
    return f"{given(f, cache, type, 'pasts', f'{type}(2)')}[{layer(f, cache)}].@"


@HOLDERS.option(3)
def member_vector(f, cache):
    type = f"std::vector<{cache.type}>"
    return f"{f.member(Member(type, 'pasts', f'{type}(2)'))}.at({layer(f, cache)}).@"


@HOLDERS.option(3)
def map_(f, cache):
    return f"{given(f, cache, f'std::map<int64_t, {cache.type}>', 'pasts')}[{layer(f, cache)}].@"


@HOLDERS.option(6)
def vectors_by_layer(f, cache):
    for field in cache.fields:
        first = field.initializer or f"{field.type}()"
        given(f, cache, f"std::vector<{field.type}>", field.name, f"{{{first}, {first}}}")
    return f"@[{layer(f, cache)}]"
