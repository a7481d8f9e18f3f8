"""A Lambda layer's config to expressions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from k2sm.code import expression as ex
from k2sm.code.bytecode import values
from k2sm.code.bytecode.decoding import Program, programs
from k2sm.code.bytecode.frame import Function
from k2sm.code.bytecode.machine import Machine
from k2sm.code.errors import Malformed, Untranslatable
from k2sm.code.expression import Node
from k2sm.code.printing import plain_name, to_source
from k2sm.code.saved import Bytecode, FunctionName, plain_value, saved_function

# Keras passes these to a function that has them, besides the inputs.
CALL_CONTEXT = ("mask", "training")


@dataclass(frozen=True)
class Translation:
    """One saved function. `function` takes its inputs, then each of `context`."""

    function: Node
    source: str
    context: dict[str, Any] = field(default_factory=dict)  # each with its value if Keras does not pass it
    pythons: tuple[tuple[int, int], ...] = ()

    @property
    def missing_names(self) -> list[str]:
        return sorted({node.label for node in ex.walk(self.function) if node.kind == ex.SUPPLIED})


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
    saved = saved_function(config, key)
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
    return {str(key): plain_value(value) for key, value in arguments.items()}


def _by_name(saved: FunctionName, inputs: int, arguments: dict[str, Any]) -> Translation:
    start = ex.next_serial()
    parameters = [Node(ex.VARIABLE, name) for name in ("x", "mask")[:inputs]]
    callee = Node(ex.NAME, saved.library) if saved.library else Node(ex.SUPPLIED, saved.name)
    body = values.call(callee, parameters, {key: ex.constant(value) for key, value in arguments.items()})
    function = Node(ex.FUNCTION, start, [*parameters, body])
    return Translation(function, to_source(function) if arguments else saved.library or plain_name(saved.name))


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
    if len({one.source for one in found.values()}) > 1:
        raise Untranslatable("Its bytecode fits several Python versions, and means different things in them.")
    first = next(iter(found.values()))
    return Translation(first.function, first.source, first.context, tuple(found))


def _translate_as(program: Program, saved: Bytecode, inputs: int, arguments: dict[str, Any]) -> Translation:
    code, start = program.main, ex.next_serial()
    if program.may_be_altered:
        raise Untranslatable("It was saved on Windows, where Keras alters some bytes, and a number in it may be wrong.")
    if len(saved.closure) != len(code.free):
        raise Untranslatable("The file does not hold the values that it takes from the function around it.")
    function = Function(code, tuple(map(ex.constant, saved.defaults)))
    parameters = [Node(ex.VARIABLE, name) for name in (*function.parameters, "x", "mask")[:inputs]]
    given = {key: ex.constant(value) for key, value in arguments.items()}
    unpassed = {key: node.label for key, node in {**function.default_values(), **given}.items()}
    context = {key: Node(ex.VARIABLE, key) for key in function.parameters[inputs:] if key in CALL_CONTEXT}
    variables = function.bind(parameters, {**given, **context})
    variables.update(zip(code.free, map(ex.constant, saved.closure)))
    body = Machine(program).result_of(code, variables, None)
    values.require_complete(body)
    root = Node(ex.FUNCTION, start, [*parameters, *context.values(), body])
    return Translation(root, to_source(root), {key: unpassed.get(key) for key in context})
