"""Find the statements of a training script that some names need, so that the rest is never run."""

from __future__ import annotations

import ast
import copy
import dis
from dataclasses import dataclass
from types import CodeType
from typing import Callable, Iterable, Iterator

from k2sm.usercode.definitions import bound_names

TRAINING_METHODS = ("fit", "fit_generator", "train_on_batch", "save", "save_weights")
_USES_OF_A_MODEL = {*TRAINING_METHODS, "compile", "evaluate", "export", "load_weights", "predict", "summary"}
_OF_KERAS_FIT = {"epochs", "nb_epoch", "callbacks", "validation_data"}
# These prepare the ground for definitions that never name them.
_SETTINGS = {"get_custom_objects", "set_image_data_format", "set_image_dim_ordering"}
_ENVIRONMENT = {("sys", "path"), ("os", "environ")}
_CHANGING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "sort", "update"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(eq=False)
class Statement:
    place: int  # among the module's top-level statements, where each imported name counts as one
    node: ast.stmt
    code: CodeType
    binds: set[str]
    uses: set[str]  # globals, in the bodies of its functions too

    @property
    def is_star_import(self) -> bool:
        return any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(self.node))

    @property
    def methods(self) -> set[str]:
        members = self.node.body if isinstance(self.node, ast.ClassDef) else []
        return {one.name for one in members if isinstance(one, ast.FunctionDef)}

    @property
    def acts(self) -> bool:
        """Whether it calls anything, which could change what the needed statements see."""
        return any(isinstance(node, ast.Call) for node in _executed(self.node))

    @property
    def trains(self) -> bool:
        calls = (node for node in _executed(self.node) if isinstance(node, ast.Call))
        return any(map(_is_training, calls))


class Script:
    """A module's top-level statements. `is_own` says whether a top-level package is the user's too.

    `models` is given where the code is to make a model, whose weights come from elsewhere: the names that are asked.
    """

    def __init__(self, tree: ast.Module, file: str, is_own: Callable[[str], bool], models: set[str] | None) -> None:
        self._idle_calls = set() if models is None else _calls_on_models(tree, models)
        body = [part for node in tree.body for part in _one_name_each(node)]
        futures = [node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
        self.statements = [
            _statement(place, part, futures, file)
            for place, node in enumerate(body)
            for part in _apart(node)
            if node not in futures
        ]
        self.always_kept = {body.index(node) for node in futures}
        self._functions = {one.node.name: one.node for one in self.statements if isinstance(one.node, ast.FunctionDef)}
        imports = [one for one in self.statements if isinstance(one.node, _IMPORTS)]
        self._own_imports = [one for one in imports if _imports_own(one.node, is_own)]
        self._libraries = {name for one in imports if one not in self._own_imports for name in one.binds}
        self._neighbours = {name for one in self._own_imports for name in one.binds}
        self._shaping: dict[str, list[Statement]] = {}
        for one in self.statements:
            for name in one.binds | self._changed_by(one.node, set()):
                self._shaping.setdefault(name, []).append(one)

    def needed_for(self, names: Iterable[str], possible: Iterable[str] = ()) -> list[Statement]:
        """In order, what defines `names`, what defines a function or class among `possible`, and all that those use."""
        names, possible = set(names), set(possible)
        pending = [one for name in names for one in self._shaping.get(name, [])]
        pending += [one for one in self.statements if self._is_offered(one, names | possible)]
        pending += [one for one in self.statements if names & one.methods]  # a Lambda may have been given one
        needed: set[Statement] = set()
        while pending:
            one = pending.pop()
            if one not in needed:
                needed.add(one)
                pending += [other for name in one.uses | one.binds for other in self._shaping.get(name, [])]
        return [one for one in self.statements if one in needed]

    def unneeded_neighbours(self, needed: list[Statement]) -> list[Statement]:
        """Imports of the user's other modules, which may be there for what those register."""
        return [one for one in self._own_imports if one not in needed]

    def neighbours_members(self, statements: list[Statement]) -> set[tuple[str, ...]]:
        """The dotted names by which these statements reach into the user's other modules."""
        paths = (_path(node) for one in statements for node in ast.walk(one.node) if isinstance(node, ast.Attribute))
        return {path for path in paths if path[0] in self._neighbours}

    def is_reassigned(self, statement: Statement) -> bool:
        """Whether what it binds changes later, so that a definition which runs now needs it run again."""
        shaped = (group for group in self._shaping.values() if statement in group)
        return not isinstance(statement.node, _DEFINITIONS) and any(len(group) > 1 for group in shaped)

    def _is_offered(self, statement: Statement, names: set[str]) -> bool:
        node = statement.node
        if isinstance(node, _DEFINITIONS):  # a decorator may register it under another name
            texts = {_text(one) for decorator in node.decorator_list for one in ast.walk(decorator)}
            return bool(names & {node.name, *texts})
        if statement.is_star_import or self._prepares(node):
            return True
        # `relu = Activation("relu")(x)` is part of a script, and no function.
        values = [one.value for one in _executed(node) if isinstance(one, ast.Assign)]
        return bool(names & statement.binds) and all(map(_may_be_function, values))

    def _prepares(self, node: ast.AST) -> bool:
        reached = list(self._reached(node, set()))
        if any(getattr(one, "attr", getattr(one, "id", None)) in _SETTINGS for one in reached):
            return not any(isinstance(one, ast.Call) and _is_training(one) for one in reached)
        return any(_path(target)[:2] in _ENVIRONMENT for target in _targets(_executed(node)))

    def _reached(self, node: ast.AST, seen: set[str]) -> Iterator[ast.AST]:
        """What a statement runs, with the bodies of this module's functions that it calls."""
        for one in _executed(node):
            yield one
            name = one.func.id if isinstance(one, ast.Call) and isinstance(one.func, ast.Name) else ""
            if name in self._functions and name not in seen:
                seen.add(name)
                for inner in self._functions[name].body:
                    yield from self._reached(inner, seen)

    def _changed_by(self, node: ast.AST, seen: set[str]) -> set[str]:
        """The globals that a statement may change in place."""
        changed = {_path(target)[0] for target in _targets(_executed(node))}
        for call in (one for one in _executed(node) if isinstance(one, ast.Call)):
            name = call.func.id if isinstance(call.func, ast.Name) else ""
            arguments = {_path(one)[0] for one in [*call.args, *(keyword.value for keyword in call.keywords)]}
            if name == "setattr":
                changed |= {_path(one)[0] for one in call.args[:1]}
            elif name in self._functions and name not in seen:
                changed |= self._changed_in(self._functions[name], arguments, seen | {name})
        for value in (one.value for one in _executed(node) if isinstance(one, ast.Expr)):
            owner = _path(value.func) if isinstance(value, ast.Call) else ("",)
            has_variables = any(isinstance(one, ast.Name) and one.id != owner[0] for one in ast.walk(value))
            # A method that is called for its effect may change its object. A library's functions are its own affair.
            is_foreign = len(owner) < 2 or owner[0] in self._libraries or value in self._idle_calls
            if not is_foreign and not (owner[0] in self._neighbours and has_variables):
                changed.add(owner[0])
        return changed - {""}

    def _changed_in(self, function: ast.FunctionDef, arguments: set[str], seen: set[str]) -> set[str]:
        declared = {name for one in ast.walk(function) if isinstance(one, ast.Global) for name in one.names}
        parameters = {one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)}
        local = {name for one in function.body for name in bound_names(one)} - declared
        inside = {name for one in function.body for name in self._changed_by(one, seen)}
        through_parameters = arguments - self._libraries if inside & parameters else set()
        return declared | (inside - local - parameters) | through_parameters


def _calls_on_models(tree: ast.Module, models: set[str]) -> set[ast.AST]:
    """Those that train, load, save or use a Keras model, and so leave its layers as they are."""
    calls = {node: _path(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    compiled = {path[:-1] for path in calls.values() if path[-1] == "compile"} | {(name,) for name in models}
    # A scaler has `fit` too, and the model may well depend on what that finds.
    return {
        call
        for call, path in calls.items()
        if path[-1] in _USES_OF_A_MODEL
        and (path[:-1] in compiled or path[-1] != "fit" or _OF_KERAS_FIT & {one.arg for one in call.keywords})
    }


def _apart(node: ast.stmt) -> list[ast.stmt]:
    """Split an import into one for each name, and leave out what runs only when the file is the program."""
    if isinstance(node, ast.If) and {"__name__", "__main__"} <= {_text(one) for one in ast.walk(node.test)}:
        is_equal = isinstance(node.test, ast.Compare) and isinstance(node.test.ops[0], ast.Eq)
        return [one for other in node.orelse for one in _apart(other)] if is_equal else [node]
    return _one_name_each(node)


def _one_name_each(node: ast.stmt) -> list[ast.stmt]:
    if not isinstance(node, _IMPORTS):
        return [node]
    parts = [copy.copy(node) for _ in node.names]
    for part, alias in zip(parts, node.names):
        part.names = [alias]
    return list(parts)


def _statement(place: int, node: ast.stmt, futures: list[ast.ImportFrom], file: str) -> Statement:
    module = ast.parse("")
    module.body = [*futures, node]
    code = compile(module, file, "exec", dont_inherit=True)
    aliases = [one for one in _executed(node) if isinstance(one, ast.alias)]
    imported = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    return Statement(place, node, code, {*bound_names(node), *imported} - {"*"}, set(_globals_in(code)))


def _globals_in(code: CodeType) -> Iterator[str]:
    stored = set()
    for one in dis.get_instructions(code):
        if one.opname == "STORE_NAME" and code.co_name != "<module>":  # a class's own attribute
            stored.add(one.argval)
        elif one.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS") and one.argval not in stored:
            yield one.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_in(constant)


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run with a statement: not those in the functions and classes that it defines."""
    yield node
    if not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _executed(child)


def _targets(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            yield node
        elif (
            isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGING_METHODS
        ):
            yield node.func.value


def _path(node: ast.AST) -> tuple[str, ...]:
    """`a.b[0].c` is (a, b, c). What starts with no name starts with an empty one."""
    if isinstance(node, ast.Attribute):
        return (*_path(node.value), node.attr)
    return _path(node.value) if isinstance(node, ast.Subscript) else (getattr(node, "id", ""),)


def _text(node: ast.AST) -> object:
    """A name, or the value of a string, in the trees of Python 3.7 and later."""
    fields = vars(node)
    value = fields.get("id", fields.get("s", fields.get("value")))
    return value if isinstance(value, str) else None


def _is_training(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr in TRAINING_METHODS


def _may_be_function(value: ast.AST) -> bool:
    is_partial = isinstance(value, ast.Call) and _path(value.func)[-1] == "partial"
    return is_partial or isinstance(value, (ast.Name, ast.Attribute, ast.Lambda))


def _imports_own(node: ast.stmt, is_own: Callable[[str], bool]) -> bool:
    if isinstance(node, ast.ImportFrom):
        return bool(node.level) or is_own(str(node.module).partition(".")[0])
    return isinstance(node, ast.Import) and is_own(node.names[0].name.partition(".")[0])
