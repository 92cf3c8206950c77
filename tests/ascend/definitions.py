"""Follows a dotted name through a wheel's source, without running any of it.

A call's result counts as what was called, and a last part such as `jit_compile=` is a keyword.
"""

import ast


def defines(wheel, name):
    package, *parts = name.split(".")
    return in_module(wheel, package, parts)


def in_module(wheel, module, parts):
    if wheel.file_of(module) is None:  # compiled, so there are only its strings to go by
        return module.startswith(f"{wheel.package}._C") and all(map(wheel.has_compiled, parts))
    if not parts:
        return True
    if wheel.file_of(inner := f"{module}.{parts[0]}") and in_module(wheel, inner, parts[1:]):
        return True
    return any(in_statement(wheel, module, s, parts) for s in statements(wheel.tree(module)))


def statements(node):
    """Those of a module or a class, with the ones under `if` and `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.If, ast.Try, ast.ExceptHandler)):
            yield from statements(child)
        else:
            yield child


def in_statement(wheel, module, statement, parts):
    name, *rest = parts
    match statement:
        case ast.FunctionDef() if statement.name == name:
            return not rest or rest[0] in keywords(statement)
        case ast.ClassDef() if statement.name == name:
            return not rest or in_class(wheel, module, statement, rest)
        case ast.Assign(targets=[ast.Name(id=target)], value=value) if target == name:
            return not rest or in_module(wheel, module, dotted(value) + rest)
        case ast.ImportFrom():
            return in_import(wheel, wheel.imported_from(module, statement), statement, parts)
    return False


def in_import(wheel, source, statement, parts):
    name, *rest = parts
    for alias in statement.names:
        if alias.name == "*" and exports(wheel, source, name):
            return in_module(wheel, source, parts)
        if (alias.asname or alias.name) == name:
            return in_module(wheel, source, [alias.name, *rest])
    return False


def exports(wheel, module, name):
    if wheel.file_of(module) is None:
        return False
    for statement in statements(wheel.tree(module)):
        if isinstance(statement, ast.Assign) and dotted(statement.targets[0]) == ["__all__"]:
            return name in strings(statement)
    return not name.startswith("_")


def in_class(wheel, module, definition, parts):
    members = list(statements(definition))
    wanted = ["__init__", *parts] if parts[0].endswith("=") else parts
    setters = [member for member in members if getattr(member, "name", "") == "__setattr__"]
    return (
        any(in_statement(wheel, module, member, wanted) for member in members)
        or any(parts[0] in strings(setter) for setter in setters)  # torch.npu.config is like this
        or any(in_module(wheel, module, dotted(base) + parts) for base in definition.bases)
    )


def keywords(function):
    return {f"{argument.arg}=" for argument in function.args.args + function.args.kwonlyargs}


def strings(node):
    return {child.value for child in ast.walk(node) if isinstance(child, ast.Constant)}


def dotted(node):
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).split(".")
