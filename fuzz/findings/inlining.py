"""A worker's program as straight-line code for one output. The rules know no op or framework."""

import ast
import copy
from collections.abc import Iterable, Mapping, Sequence

Code = list[ast.stmt]
_IMPORTS = (ast.Import, ast.ImportFrom)


def _read(node: ast.AST) -> list[str]:
    names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Load)]


def _root(node: ast.expr) -> set[str]:
    """The object whose attribute this sets, or whose method it calls."""
    while isinstance(node, ast.Attribute | ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _written(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    if isinstance(statement, ast.Expr):
        return _root(statement.value)
    names = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
    stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return stored | (_root(statement.targets[0]) if isinstance(statement, ast.Assign) else set())


def _modules(code: Iterable[ast.stmt]) -> set[str]:
    return {name for own in code if isinstance(own, _IMPORTS) for name in _written(own)}


def _is_setting(statement: ast.stmt, modules: set[str]) -> bool:
    """A backend's `setup` is one, although its result is seldom read."""
    return not isinstance(statement, _IMPORTS) and bool(_written(statement) & {*modules, "setup"})


def _assigned(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name, value
    return None


class _Substitution(ast.NodeTransformer):
    def __init__(self, values: Mapping[str, ast.expr]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        known = isinstance(node.ctx, ast.Load) and node.id in self._values
        return copy.deepcopy(self._values[node.id]) if known else node


def _picked(results: ast.expr, key: str, code: Code) -> ast.expr:
    """An expression for `results[key]`. It may trim the `code` that makes them."""
    match results:
        case ast.Dict(keys=keys, values=values):
            for name, value in zip(keys, values, strict=True):
                if isinstance(name, ast.Constant) and name.value == key:
                    return value
        case ast.DictComp(
            value=value,
            generators=[
                ast.comprehension(
                    target=ast.Tuple(elts=[_, ast.Name(id=each)]),
                    iter=ast.Call(func=ast.Attribute(value=source, attr="items")),
                )
            ],
        ):
            one: ast.expr = _Substitution({each: _picked(source, key, code)}).visit(value)
            return one
        case ast.Name(id=name):
            last = next((own for own in reversed(code) if name in _written(own)), None)
            if isinstance(last, ast.Assign) and isinstance(last.value, ast.Dict | ast.DictComp):
                code.remove(last)
                return _picked(last.value, key, code)
        case ast.Call(func=ast.Name(id=name)):
            for function in code:
                if isinstance(function, ast.FunctionDef) and function.name == name:
                    *body, end = function.body
                    assert isinstance(end, ast.Return) and end.value
                    end.value = _picked(end.value, key, body)
                    function.body = _joined([*body, end])
                    return results
    return ast.Subscript(results, ast.Constant(key), ast.Load())


def _joined(code: Code) -> Code:
    """`x = f(); x = g(x)` becomes `x = g(f())`, and `x = f(); return x` becomes `return f()`."""
    joined: Code = []
    for statement in code:
        before = _assigned(joined[-1]) if joined else None
        now = _assigned(statement)
        ends = before and (isinstance(statement, ast.Return) or (now and now[0] == before[0]))
        if before and ends and _read(statement).count(before[0]) == 1:
            joined[-1] = _Substitution(dict([before])).visit(statement)
        else:
            joined.append(statement)
    return joined


def _with_arguments(body: Code, arguments: Mapping[str, str]) -> Code:
    """An argument that only goes into a tensor is written there. The others get a line each."""
    bound: Code = []
    for name, text in arguments.items():
        assignment = ast.parse(f"{name} = {text}").body[0]
        assert isinstance(assignment, ast.Assign)
        users = [statement for statement in body if name in _read(statement)]
        built = _assigned(users[0]) if users else None
        alone = built and (built[0] == name or (name.startswith(built[0]) and len(users) == 1))
        if alone and _read(users[0]).count(name) == 1:
            _Substitution({name: assignment.value}).visit(users[0])
            continue
        bound.append(assignment)
    return bound + body


def _without_wrappers(code: Code) -> Code:
    """Inline a plain function of one expression, where it is only called, and only once."""
    for function in list(code):
        match function:
            case ast.FunctionDef(decorator_list=[], body=[ast.Return(value=ast.expr() as value)]):
                uses = sum(_read(statement).count(function.name) for statement in code)
                parameters = [parameter.arg for parameter in function.args.args]
                for node in (node for statement in code for node in ast.walk(statement)):
                    match node:
                        case (
                            ast.Assign(value=ast.Call() as call)
                            | ast.Return(value=ast.Call() as call)
                        ) if uses == 1 and ast.unparse(call.func) == function.name:
                            passed = dict(zip(parameters, call.args, strict=True))
                            node.value = _Substitution(passed).visit(value)
    return code


def _needed(code: Code, output: str) -> Code:
    """The settings, and the statements on which `output` depends. A call may update it in place."""
    live, aliases, modules, kept = {output}, {output}, _modules(code), []
    for statement in reversed(code):
        reads = aliases.intersection(_read(statement))
        updates = reads and not isinstance(statement, ast.FunctionDef)
        if (own := _assigned(statement)) and own[0] in aliases and isinstance(own[1], ast.Name):
            aliases.add(own[1].id)
        if _written(statement) & live or updates or _is_setting(statement, modules):
            live.update(_read(statement))
            kept.append(statement)
    return kept[::-1]


def flattened(source: str, arguments: Mapping[str, str], output: str) -> Code:
    """Statements that leave an output of `run(**arguments)` in a variable of that name."""
    *code, run = ast.parse(source).body
    assert isinstance(run, ast.FunctionDef)
    end = run.body[-1]
    assert isinstance(end, ast.Return) and end.value
    code += run.body[:-1]
    start = len(code) - len(run.body) + 1
    value = ast.unparse(_picked(end.value, output, code))
    body = code[start:] + (ast.parse(f"{output} = {value}").body if value != output else [])
    code = code[:start] + _joined(_with_arguments(body, arguments))
    return _needed(_without_wrappers(code), output)


def without_settings(code: Code) -> Code:
    modules = _modules(code)
    return [statement for statement in code if not _is_setting(statement, modules)]


def split(code: Code) -> tuple[Code, Code]:
    """The imports and settings, and the rest."""
    modules = _modules(code)
    first = [statement for statement in code if _written(statement) & {*modules, "setup"}]
    return first, [statement for statement in code if statement not in first]


def what_differs(done: Code, code: Code, *results: str) -> Code:
    """The statements of `code` that must still run in a process that has run `done`.

    `results` are the variables that the call sets or writes to.
    """
    modules, old = _modules(code), set(map(ast.dump, done))
    changed = set(results).union(*(_written(own) for own in code if ast.dump(own) not in old))
    for statement in code:
        reads = set(_read(statement)) - _written(statement) - modules
        # What is computed from the inputs may be used up, as a graph of gradients is.
        if reads & changed if isinstance(statement, ast.FunctionDef) else reads:
            changed |= _written(statement)
    changed -= modules
    return [own for own in code if _written(own) & changed or ast.dump(own) not in old]


def _text(statement: ast.stmt) -> str:
    text = ast.unparse(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n" in node.value:
            text = text.replace(repr(node.value), f"'''{node.value}'''")
    return f"\n{text}\n" if isinstance(statement, ast.FunctionDef) else text


def lines(code: Sequence[ast.stmt]) -> list[str]:
    return [line for statement in code for line in _text(statement).split("\n")]
