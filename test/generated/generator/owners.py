"""The kinds of class that hold attention."""

from .choices import Topic
from .source import indented, listed

KINDS = Topic(
    "class",
    {
        "Module": 30,
        "TORCH_MODULE": 28,
        "Cloneable": 8,
        "plain struct": 8,
        "template": 5,
        "CRTP": 3,
        "nested": 4,
        "derived": 5,
        "base": 3,
        "two bases": 3,
        "operator=": 3,
    },
)


class Owner:
    """A class under construction."""

    def __init__(self, source, kind, is_submodule=False):
        self.source, self.kind, self.is_submodule = source, kind, is_submodule
        self.holder = source.fresh(["Block", "Layer", "Net"])
        self.name = self.holder + "Impl" * (kind == "TORCH_MODULE")
        self.is_module = kind != "plain struct"
        self.is_const = source.choices.chance("const methods", 8)
        self.is_out_of_line = source.choices.chance("out-of-line methods", 35)
        self.is_private = source.choices.chance("private members", 40)
        self.members = {}
        self.methods = []  # Each a function, and the words before its type.
        self.declarations = []
        # A class that derives from this one and is the model, with its lines.
        self.leaf, self.leaf_lines = source.fresh(["Model"]), []
        self.is_crtp = kind == "CRTP"

    def may_have_leaf(self):
        return self.kind != "Cloneable" and not self.is_submodule

    def has_leaf(self):
        return bool(self.leaf_lines) or self.is_crtp or self.kind == "base"

    def qualifiers(self):
        return " const" * self.is_const

    def template_arguments(self):
        """By parameter."""
        arguments = {"Derived": self.leaf} if self.is_crtp else {}
        if self.kind == "template":
            arguments["Scalar"] = "float"
        if not self.is_submodule:
            arguments |= {f"Of{m.type}": m.type for m in self.members.values() if m.is_policy}
        return arguments

    def type(self, arguments):
        scope = f"{self.holder}Outer::" * (self.kind == "nested")
        return scope + self.name + (f"<{listed(arguments)}>" if arguments else "")

    def data(self):
        """The members' declarations, and the constructor's statements."""
        declarations, statements = [], []
        this = "this->" if self.template_arguments() else ""
        for member in self.members.values():
            type, name, value = member.type, member.name, member.initializer
            if f"Of{type}" in self.template_arguments():
                type = f"Of{type}"
            if self.is_const and (member.register or not value):
                type = f"mutable {type}"
            if not member.register:
                declarations.append(f"{type} {name}{f' = {value}' if value else ''};")
            else:
                declarations.append(f"{type} {name}{'{nullptr}' * (member.register == 'module')};")
                if self.is_module:
                    value = f'{this}register_{member.register}("{name}", {value})'
                statements.append(f"{name} = {value};")
            statements += [member.setup] if member.setup else []
        return declarations, statements

    def bases(self):
        """The lines that define the bases, and their names."""
        module, base = "torch::nn::Module", f"{self.holder}Base"
        if self.kind == "Cloneable":
            return [], [f"torch::nn::Cloneable<{self.type(self.template_arguments())}>"]
        if self.kind == "derived":
            return [f"struct {base} : {module} {{ int64_t index = 0; }};"], [base]
        if self.kind == "two bases":
            return [f"struct {base} {{ virtual ~{base}() = default; }};"], [base, module]
        return [], [module] * self.is_module

    def special_methods(self, statements):
        if self.kind == "Cloneable":
            reset = ["void reset() override {", *indented(statements), "}"]
            return [f"{self.name}() {{ reset(); }}", *reset]
        lines = [f"{self.name}() {{", *indented(statements), "}"] if statements else []
        if self.kind == "operator=":
            copies = [f"{name} = other.{name};" for name in self.members]
            body = ["torch::nn::Module::operator=(other);", *copies, "return *this;"]
            lines += [f"{self.name}& operator=(const {self.name}& other) {{", *indented(body), "}"]
        return lines

    def lines(self):
        parameters = self.template_arguments()
        template = [f"template <{listed(f'class {p}' for p in parameters)}>"] * bool(parameters)
        data, statements = self.data()
        inside, after = self.special_methods(statements) + self.declarations, []
        for method, prefix in self.methods:
            qualifiers = "" if prefix == "static " else self.qualifiers()
            if self.is_out_of_line:
                inside.append(f"{prefix}Tensor {method.name}{method.signature()}{qualifiers};")
                head = f"Tensor {self.type(parameters)}::{method.name}"
                after += template + method.definition(head, qualifiers)
            else:
                inside += method.definition(f"{prefix}Tensor {method.name}", qualifiers)

        before, bases = self.bases()
        inherits = f" : {listed(f'public {base}' for base in bases)}" if bases else ""
        if self.is_private:
            body = [f"class {self.name}{inherits} {{", " public:", *indented(inside)]
            body += [" private:"] * bool(data)
        else:
            body = [f"struct {self.name}{inherits} {{", *indented(inside)]
        body = [*template, *body, *indented(data), "};"]
        if self.kind == "nested":
            body = [f"struct {self.holder}Outer {{", *indented(body), "};"]

        if self.has_leaf():
            base = self.type(parameters.values())
            after += [f"struct {self.leaf} : {base} {{", *indented(self.leaf_lines), "};"]
        if self.kind == "TORCH_MODULE" and self.model() == self.name:
            after.append(f"TORCH_MODULE({self.holder});")
        elif self.kind == "TORCH_MODULE" or (self.is_submodule and self.is_module):
            after.append(f"using {self.holder}Type = {self.model()};")
            after.append(f"TORCH_MODULE_IMPL({self.holder}Holder, {self.holder}Type);")
        return before + body + after

    def model(self):
        return self.leaf if self.has_leaf() else self.type(self.template_arguments().values())

    def holder_type(self):
        is_usual = self.kind == "TORCH_MODULE" and self.model() == self.name
        return self.holder if is_usual else f"{self.holder}Holder"

    def construction(self):
        """Statements that make `model`, by way of a copy if the class is written for copying."""
        if self.kind == "TORCH_MODULE":
            return [f"{self.holder_type()} holder;", "auto& model = *holder;"]
        if self.kind == "Cloneable":
            cast = f"auto& model = dynamic_cast<{self.model()}&>(*copy);"
            return [f"auto copy = {self.model()}().clone();", cast]
        if self.kind == "operator=":
            return [f"{self.model()} first, model;", "model = first;"]
        return [f"{self.model()} model;"]
