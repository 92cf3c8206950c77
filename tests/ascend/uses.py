"""The torch-npu and mx-driving names in SAGE's source, in the form that `defines` takes."""

import ast

PACKAGES = ("torch_npu", "mx_driving")
DEVICES = ("self", "device")
"""How the code refers to a `Device`, whose `module` is `torch.npu` on an NPU."""


def names_used(sources):
    trees = [ast.parse(source) for source in sources]
    returned = {}
    # Twice, since a method may come after the code that uses what it returns.
    readers = [Reader(returned, tree) for tree in trees * 2]
    return {name for reader in readers for name in reader.names if name.startswith(PACKAGES)}


class Reader(ast.NodeVisitor):
    """Follows the packages through imports, variables and the results of methods."""

    def __init__(self, returned, tree):
        self.returned, self.function = returned, None
        self.variables = {}
        self.names = set()
        self.visit(tree)

    def name_of(self, node):
        match node:
            case ast.Name(id=variable):
                return self.variables.get(variable)
            case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(value=module)]):
                return module
            case ast.Call(func=ast.Attribute(attr=method)) if method in self.returned:
                return self.name_of(node.func) or self.returned[method]
            case ast.Call(func=called):
                return self.name_of(called)
            case ast.Attribute(value=ast.Name(id="torch"), attr="npu"):
                return "torch_npu.npu"
            case ast.Attribute(attr="module") if ast.unparse(node.value).endswith(DEVICES):
                return "torch_npu.npu"
            case ast.Attribute(value=owner, attr=attribute) if name := self.name_of(owner):
                return f"{name}.{attribute}"
        return None

    def generic_visit(self, node):
        super().generic_visit(node)
        match node:
            case ast.Attribute() | ast.Call() if name := self.name_of(node):
                keywords = [keyword.arg for keyword in getattr(node, "keywords", ())]
                self.names |= {name, *(f"{name}.{keyword}=" for keyword in keywords if keyword)}
            case ast.Assign(targets=[ast.Name(id=variable)], value=value):
                name = self.name_of(value) or ""
                is_tensor = isinstance(value, ast.Call) and name.startswith("mx_driving")
                self.variables[variable] = None if is_tensor else name
            case ast.withitem(optional_vars=ast.Name(id=variable), context_expr=value):
                self.variables[variable] = self.name_of(value)
            case ast.Return(value=value) if (self.name_of(value) or "").startswith(PACKAGES):
                self.returned[self.function] = self.name_of(value)

    def visit_FunctionDef(self, node):
        outer = self.function, self.variables
        self.function, self.variables = node.name, dict(self.variables)
        self.generic_visit(node)
        self.function, self.variables = outer

    def visit_Import(self, node):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self.variables[alias.asname or package] = alias.name if alias.asname else package
            self.names.add(alias.name)

    def visit_ImportFrom(self, node):
        for alias in node.names:
            self.variables[alias.asname or alias.name] = name = f"{node.module}.{alias.name}"
            self.names.add(name)
