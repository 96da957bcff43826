"""Where the value of an expression may have come from. Names link the places, and the values that were seen prune."""

import ast
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from assertdoc.inquiry.fixes.project_code import Code, Function, called_name, calls_in
from assertdoc.protocol.survey import Sighting

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_RESULT_METHODS = {"__getitem__", "__iter__", "__next__", "__len__", "__call__", "forward"}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module, *_COMPREHENSIONS)
_MOST_STEPS = 4000


class Flow:
    def __init__(self, code: Code, sightings: Iterable[Sighting]) -> None:
        self.code = code
        self.seen: dict[ast.AST, Sighting] = {}
        for sighting in sightings:
            watched = code.watched[sighting.expression]
            self.seen[watched] = _merged(self.seen.get(watched, sighting), sighting)
        self._unrun = set(code.watched) - self.seen.keys()
        self.calls = [node for node in self.seen if isinstance(node, ast.Call)]  # Those that ran.
        self.loaded = {code.place(node).file for node in self.seen if isinstance(node, ast.expr)}
        self.nodes = [node for path in code.files if path in self.loaded for node in ast.walk(code.files[path].tree)]
        paths = [Path(path).relative_to(code.project).with_suffix("") for path in code.files if path in self.loaded]
        self._modules = {"__main__", *(part for path in paths for part in path.parts)}  # And its packages.
        self._variables: dict[tuple[ast.AST, str], list[ast.expr]] = defaultdict(list)
        self._fields: dict[str, list[ast.expr]] = defaultdict(list)  # Attributes, keys, keywords and globals.
        self._definitions: dict[str, list[Definition]] = defaultdict(list)
        self._results: dict[ast.AST, list[ast.expr]] = defaultdict(list)
        self._imported: dict[str, str] = {}
        self._first_assigned: dict[tuple[ast.AST | None, str], tuple[int, int]] = {}
        for node in self.nodes:
            self._index(node)
        for node in self.nodes:
            if isinstance(node, ast.Call) and self.has_run(node):
                self._pass_arguments(node)

    def has_run(self, node: ast.AST) -> bool:
        return node not in self._unrun

    def numbers(self, node: ast.AST) -> tuple[float, ...]:
        """The values of an expression that is a single number."""
        if isinstance(node, ast.Constant):
            return (node.value,) if isinstance(node.value, int | float) and not isinstance(node.value, bool) else ()
        return self.seen[node].numbers if node in self.seen else ()

    def span(self, node: ast.AST) -> tuple[float | None, float | None]:
        return (self.seen[node].low, self.seen[node].high) if node in self.seen else (None, None)

    def nearest(self, line: Iterable[ast.expr], value: float) -> list[ast.expr]:
        """The nearest expressions of that value that feed the line."""
        near = self.upstream(line, lambda node: value not in self.numbers(node))
        found = [node for node in near if value in self.numbers(node)]
        inside = {part for node in line for part in ast.walk(node)}
        return [node for node in found if node in inside] or found[:3]

    def callee(self, node: ast.AST) -> str:
        """The name of the library's function that is called. Empty for the project's own, whose names mean nothing."""
        match node:
            case ast.Call(ast.Name(name) as function):
                name = self._imported.get(name, name)
                is_defined = any(not isinstance(self.code.parents[d], ast.ClassDef) for d in self._definitions[name])
                return "" if is_defined or self._scope_of(function) else name
            case ast.Call(ast.Attribute(holder, name)):
                return "" if (self._definitions[name] or self._fields[name]) and self._is_the_projects(holder) else name
        return ""

    def calls_to(self, nodes: Iterable[ast.AST], *names: str) -> list[ast.Call]:
        """Within the nodes, of libraries' functions."""
        return [call for call in calls_in(nodes) if self.callee(call) in names]

    def _is_the_projects(self, holder: ast.expr) -> bool:
        """One of its modules or classes, or an instance of those."""
        name, kind = key_of(holder) or "", self.seen[holder].type if holder in self.seen else ""
        if kind == "builtins.module":
            return self._imported.get(name, name).rpartition(".")[2] in self._modules
        package, _, its_class = kind.partition(".")
        is_own_class = package in self._modules and bool(self._definitions[its_class])
        is_receiver = name == "self" or self._is_its_class(holder)
        return is_receiver or is_own_class or (kind == "builtins.type" and bool(self._definitions[name]))

    def _is_its_class(self, node: ast.expr) -> bool:
        """The first parameter of a class method, whatever it is called. Elsewhere `cls` is often a label."""
        if not isinstance(node, ast.Name) or not isinstance(method := self._scope_of(node), Function):
            return False
        return _is_a_class_method(method) and node.id in _positional(method)[:1]

    def upstream(
        self, roots: Iterable[ast.expr], passes: Callable[[ast.expr], bool] = lambda node: True, exact: bool = False
    ) -> list[ast.expr]:
        """All that feeds the roots, nearest first. The walk goes on only beyond the nodes that it `passes`."""
        found = dict.fromkeys(roots)
        pending = deque(found)
        while pending and len(found) < _MOST_STEPS:
            node = pending.popleft()
            for source in self.sources(node, exact) if passes(node) else ():
                if source not in found:
                    found[source] = None
                    pending.append(source)
        return list(found)

    def sources(self, node: ast.expr, exact: bool = False) -> list[ast.expr]:
        """With `exact`, a named part of something does not lead to the whole."""
        key, found = key_of(node), list[ast.expr]()
        if isinstance(node, ast.Name):
            scope = self._scope_of(node)
            name = node.id if scope else self._imported.get(node.id, node.id)
            found = [*(self._variables[scope, name] if scope else self._fields[name]), *self._results_of(name)]
        elif key is not None:
            found = [*self._fields[key], *self._results_of(key)]
        if key is None or not exact or isinstance(node, ast.Call):
            found += _parts(node)
        return [source for source in found if self.has_run(source)]

    def rivals(self, node: ast.expr) -> dict[str, Sighting]:
        """What else of its type the code has at hand in its place: variables, and parts of the same object."""
        scopes, text, found = list(self._scopes(node)), self.code.text, dict[str, Sighting]()
        holder = text(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else None
        for part in ast.walk(scopes[-1]):
            match part:
                case ast.Assign([ast.Name() | ast.Attribute() as rival], value):
                    seen = self.seen.get(value)
                case ast.Name() | ast.Attribute() | ast.Subscript(_, ast.Constant(str())):
                    rival, seen = part, self.seen.get(part)  # type: ignore[assignment]
                case _:
                    continue
            if isinstance(rival, ast.Name):
                scope = self._scope_of(rival)
                is_at_hand = scope is not scopes[0] or (self.first_assigned(rival) or (0, 0))[0] < node.lineno
                is_at_hand &= scope in scopes
            else:
                is_at_hand = text(rival.value) == holder
            if seen and is_at_hand:
                found.setdefault(text(rival), seen)
        own = self.seen.get(node) or found.get(text(node))  # What is called is not watched.
        return {name: seen for name, seen in found.items() if own and seen.type == own.type and name != text(node)}

    def first_assigned(self, name: ast.Name) -> tuple[int, int] | None:
        """The line and the column."""
        return self._first_assigned.get((self._scope_of(name), name.id))

    def results_for_libraries(self) -> list[ast.expr]:
        """Those of functions that ran, and that no line of the project calls: a dataset's, an environment's."""
        called = {called_name(node) for node in self.seen} | {"forward", "__len__"}
        functions = [
            each for name, all_so_named in self._definitions.items() if name not in called for each in all_so_named
        ]
        results = [result for function in functions for result in self._results[function]]
        return [result for result in results if any(part in self.seen for part in ast.walk(result))]

    def functions_called_by(self, call: ast.Call) -> list[Function]:
        found = self._definitions_of(call)
        name = self._imported.get(called_name(call), called_name(call))
        is_variable = self._scope_of(call.func) is not None if isinstance(call.func, ast.Name) else self._fields[name]
        if not found and is_variable:
            found = [*self._definitions["forward"], *self._definitions["__call__"]]
        constructors = [
            part for d in found if isinstance(d, ast.ClassDef) for part in d.body if _is_named(part, "__init__")
        ]
        return [function for function in (*found, *constructors) if isinstance(function, Function)]

    def _definitions_of(self, call: ast.Call) -> list[Definition]:
        if self._is_its_class(call.func):
            return [*itertools.islice(self.code.around(call, ast.ClassDef), 1)]
        return self._definitions[self._imported.get(called_name(call), called_name(call))]

    def _results_of(self, name: str) -> Iterator[ast.expr]:
        for definition in self._definitions[name]:
            methods = [part for part in definition.body if _is_named(part, *_RESULT_METHODS)]
            for function in methods if isinstance(definition, ast.ClassDef) else [definition]:
                yield from self._results[function]

    def _scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        return (scope for scope in self.code.around(node, ast.AST) if isinstance(scope, _SCOPES))

    def _scope_of(self, name: ast.Name) -> ast.AST | None:
        return next((scope for scope in self._scopes(name) if (scope, name.id) in self._variables), None)

    def _index(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value):
                self._bind(target, value)
            case ast.For(target, value) | ast.comprehension(target, value) | ast.NamedExpr(target, value):
                self._bind(target, value)
            case ast.withitem(value, ast.expr() as target):
                self._bind(target, value)
            case ast.Expr(ast.Call(ast.Attribute(_, "register_buffer"), [ast.Constant(str(name)), value, *_])):
                self._fields[name].append(value)
            case ast.Expr(ast.Call(ast.Attribute(target), values)):  # As `append` does, it may keep them.
                for value in values:
                    self._bind(target, value)
            case ast.keyword(str(name), value):
                self._fields[name].append(value)
                if name == "default" and (option := destination(self.code.parents[node])):
                    self._fields[option].append(value)
            case ast.Dict(keys, values):
                for key, value in zip(keys, values, strict=True):
                    if isinstance(key, ast.Constant) and isinstance(key.value, str):
                        self._fields[key.value].append(value)
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value) | ast.YieldFrom(value):
                self._results[next(self._scopes(node))].append(value)
            case ast.alias(name, str(other)):
                self._imported[other] = name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._definitions[node.name].append(node)
            case ast.arguments():
                positional, function = [*node.posonlyargs, *node.args], self.code.parents[node]
                defaults = [*[None] * (len(positional) - len(node.defaults)), *node.defaults, *node.kw_defaults]
                for parameter, default in zip([*positional, *node.kwonlyargs], defaults, strict=True):
                    self._variables[function, parameter.arg] += [default] if default else []
                    self._first_assigned[function, parameter.arg] = parameter.lineno, parameter.col_offset

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            is_paired = isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts)
            for number, part in enumerate(target.elts):
                self._bind(part, value.elts[number] if is_paired else value)  # type: ignore[attr-defined]
        elif isinstance(target, ast.Name):
            scope = next(self._scopes(target))
            is_local = isinstance(target.ctx, ast.Store)
            scope = scope if is_local else self._scope_of(target) or scope
            if target.id != "self" and (is_local or (scope, target.id) in self._variables):
                self._variables[scope, target.id].append(value)
                at = target.lineno, target.col_offset
                self._first_assigned[scope, target.id] = min(at, self._first_assigned.get((scope, target.id), at))
            if isinstance(scope, ast.Module) and is_local:
                self._fields[target.id].append(value)
        elif (key := key_of(target)) is not None:
            self._fields[key].append(value)
        if isinstance(target, ast.Subscript | ast.Starred):
            self._bind(target.value, value)

    def _pass_arguments(self, call: ast.Call) -> None:
        for made in (each for each in self._definitions_of(call) if isinstance(each, ast.ClassDef)):
            fields = [key_of(part.target) for part in made.body if isinstance(part, ast.AnnAssign)]  # Of a dataclass.
            for field, value in zip(filter(None, fields), call.args, strict=False):
                self._fields[field].append(value)
        for function in self.functions_called_by(call):
            given = [*zip(parameters_of(function), call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
            for name, value in given:
                for parameter in [name] if name else parameters_of(function):  # Unpacked keywords may fill any.
                    self._variables[function, parameter].insert(0, value)


def key_of(node: ast.AST) -> str | None:
    """The name under which an expression looks something up."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
        case ast.Call(
            ast.Attribute(_, "get" | "getint" | "pop"), [*_, ast.Constant(str(name))] | [ast.Constant(str(name)), _]
        ):
            return name
    return None


def option_names(call: ast.AST) -> list[str]:
    """The flags that an `add_argument` or a click `option` declares."""
    words = call.args if isinstance(call, ast.Call) and called_name(call) in ("add_argument", "option") else []
    return [word.value for word in words if isinstance(word, ast.Constant) and isinstance(word.value, str)]


def destination(call: ast.AST) -> str | None:
    named = [k.value for k in getattr(call, "keywords", ()) if k.arg == "dest" and isinstance(k.value, ast.Constant)]
    names = [str(name.value) for name in named] or sorted(option_names(call), key=lambda name: name[:2] != "--")
    return names[0].lstrip("-").replace("-", "_") if names else None


def parameters_of(function: Function) -> list[str]:
    names = _positional(function)
    return names[1:] if names[:1] == ["self"] or _is_a_class_method(function) else names


def _positional(function: Function) -> list[str]:
    return [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]


def _is_a_class_method(function: Function) -> bool:
    return function.name == "__new__" or "classmethod" in map(key_of, function.decorator_list)


def _is_named(statement: ast.stmt, *names: str) -> bool:
    return isinstance(statement, Function) and statement.name in names


def _parts(node: ast.expr) -> list[ast.expr]:
    """Those whose values can end up in the result. A test or an index only chooses among them."""
    match node:
        case ast.Compare():
            return []
        case ast.IfExp(_, body, orelse):
            return [body, orelse]
        case ast.Call(function, args, keywords):
            return [function, *args, *(keyword.value for keyword in keywords)]
        case ast.Subscript(value, index):
            return [value, *(index.elts if isinstance(index, ast.Tuple) else [index])]
    return [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]


def _merged(old: Sighting, new: Sighting) -> Sighting:
    """Each process sends its own."""
    both = (old, new)
    return replace(
        new,
        time=min(old.time, new.time),
        low=min((each.low for each in both if each.low is not None), default=None),
        high=max((each.high for each in both if each.high is not None), default=None),
        held_at=min((each.held_at for each in both if each.held_at is not None), default=None),
        numbers=tuple(dict.fromkeys(old.numbers + new.numbers)),
        grew_to=new.grew_to or old.grew_to,
    )
