"""A Lambda layer's config to expressions."""

from __future__ import annotations

import functools
import pickle
from dataclasses import dataclass, field
from typing import Any

from k2sm.code import expression as ex
from k2sm.code.bytecode import values
from k2sm.code.bytecode.decoding import Program, programs
from k2sm.code.bytecode.frame import Definition
from k2sm.code.bytecode.machine import Machine, require_complete
from k2sm.code.errors import Malformed, Untranslatable
from k2sm.code.expression import Expr
from k2sm.code.printing import printable, to_source
from k2sm.code.saved import Bytecode, FunctionName, library_function_of, restored, saved_function

# Keras passes these to a function that has them, besides the inputs.
CALL_CONTEXT = ("mask", "training")
_TAKING_LISTS = ("add_n", "concat", "concatenate", "enumerate", "len", "list", "map", "stack", "sum", "tuple", "zip")


@dataclass(frozen=True)
class Translation:
    """One saved function. `function` takes its inputs, then each of `context`."""

    function: ex.Function
    source: str
    context: dict[str, Any] = field(default_factory=dict)  # each with its value if Keras does not pass it
    pythons: tuple[tuple[int, int], ...] = ()

    @property
    def missing_names(self) -> list[str]:
        return sorted({node.name for node in ex.walk(self.function) if isinstance(node, ex.Supplied)})

    @property
    def fits_list_of_one(self) -> bool:
        """Whether all that it does with its input could be done with a list of one tensor."""
        given = self.function.parameters[0]
        uses = [node for node in ex.walk(self.function.body) if given in node.parts]
        return bool(uses) and all(_takes_list(node, given) for node in uses)


def _takes_list(use: Expr, given: Expr) -> bool:
    if isinstance(use, ex.Call):
        name = use.function.name if isinstance(use.function, (ex.Allowed, ex.Supplied)) else ""
        return name in _TAKING_LISTS or (name.rpartition(".")[2] in _TAKING_LISTS and not name.endswith(".sum"))
    if ex.is_named(use, ex.Operator, ex.INDEX):
        return ex.is_constant(use.parts[1], 0, -1)
    return isinstance(use, ex.Starred) or (isinstance(use, ex.Loop) and use.parts[1] is given)


@dataclass(frozen=True)
class LambdaSpec:
    """`output_shape` and `mask` are each a Translation or a plain value."""

    function: Translation
    output_shape: Any = None
    mask: Any = None

    @property
    def source(self) -> str:
        return self.function.source

    @property
    def missing_names(self) -> list[str]:
        """What only the user's custom objects can supply. A shape is a hint, so its names are not needed."""
        of_mask = self.mask.missing_names if isinstance(self.mask, Translation) else []
        return sorted({*self.function.missing_names, *of_mask})


def read_lambda(config: dict[str, Any]) -> LambdaSpec:
    """Translate a Lambda layer's saved config, or raise Untranslatable."""
    return LambdaSpec(*[read_part(config, key) for key in ("function", "output_shape", "mask")])


def read_part(config: dict[str, Any], key: str) -> Any:
    """The Translation or plain value under `function`, `output_shape` or `mask`."""
    settings = {name: value for name, value in config.items() if name != "name"}
    part = _read_once(_Settings(pickle.dumps(settings), settings), key)
    if isinstance(part, Untranslatable):
        raise part.with_traceback(None)
    return part


@dataclass(frozen=True)
class _Settings:
    """A config that compares by its content, so that one which a rule has changed is read anew."""

    content: bytes
    config: dict[str, Any] = field(compare=False)


@functools.lru_cache(maxsize=3000)
def _read_once(settings: _Settings, key: str) -> Any:
    try:
        return _read(settings.config, key)
    except Untranslatable as error:
        return error


def _read(config: dict[str, Any], key: str) -> Any:
    saved = saved_function(config, key)
    if key == "function" and isinstance(saved, Bytecode):
        saved = library_function_of(config, saved) or saved
    arguments = saved_arguments(config) if key == "function" else {}
    inputs = 2 if key == "mask" else 1
    if isinstance(saved, FunctionName):
        return _by_name(saved, inputs, arguments)
    if isinstance(saved, Bytecode):
        return translate(saved, inputs, arguments)
    if key == "function":
        raise Untranslatable("Its config holds no function.")
    return saved


def saved_arguments(config: dict[str, Any]) -> dict[str, Any]:
    arguments = config.get("arguments") or {}
    if not isinstance(arguments, dict):
        raise Untranslatable("Its arguments are not a dict.")
    return {str(key): restored(value) for key, value in arguments.items()}


def _by_name(saved: FunctionName, inputs: int, arguments: dict[str, Any]) -> Translation:
    start = ex.next_serial()
    parameters = [ex.Variable(name) for name in ("x", "mask")[:inputs]]
    callee = ex.Allowed(saved.library) if saved.library else ex.Supplied(saved.name)
    body = values.call(callee, parameters, {key: ex.Constant(value) for key, value in arguments.items()})
    function = ex.Function(start, parameters, body)
    return Translation(function, to_source(function) if arguments else saved.library or printable(saved.name))


def translate(saved: Bytecode, inputs: int, arguments: dict[str, Any]) -> Translation:
    """Read the code as every Python that could have written it. They must all agree."""
    found = {}
    for program in programs(saved.data):
        try:
            found[program.version] = _translate_as(program, saved, inputs, arguments)
        except Malformed:
            continue
    if not found:
        raise Malformed
    first, *others = found.values()
    if any(ex.structure(one.function) != ex.structure(first.function) for one in others):
        raise Untranslatable("Its bytecode fits several Python versions, and means different things in them.")
    return Translation(first.function, first.source, first.context, tuple(found))


def _translate_as(program: Program, saved: Bytecode, inputs: int, arguments: dict[str, Any]) -> Translation:
    code, start = program.main, ex.next_serial()
    if program.may_be_altered:
        raise Untranslatable("It was saved on Windows, where Keras alters some bytes, and a number in it may be wrong.")
    if len(saved.closure) != len(code.free):
        raise Untranslatable("The file does not hold the values that it takes from the function around it.")
    function = Definition(code, tuple(map(ex.Constant, saved.defaults)))
    parameters = [ex.Variable(name) for name in (*function.parameters, "x", "mask")[:inputs]]
    given = {key: ex.Constant(value) for key, value in arguments.items()}
    unpassed = {**dict(zip(function.parameters[::-1], saved.defaults[::-1])), **arguments}
    context = {key: ex.Variable(key) for key in function.parameters[inputs:] if key in CALL_CONTEXT}
    variables = function.bind(parameters, {**given, **context})
    variables.update(zip(code.free, map(ex.Constant, saved.closure)))
    body = Machine(program).result_of(code, variables, None)
    require_complete(body)
    root = ex.Function(start, [*parameters, *context.values()], body)
    return Translation(root, to_source(root), {key: unpassed.get(key) for key in context})
