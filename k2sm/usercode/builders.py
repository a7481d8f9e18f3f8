"""Run the user's code that makes a model: `net.py:build(classes=3)`, or the class that a .keras file names."""

from __future__ import annotations

import ast
import contextlib
import copy
import io
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from k2sm import stack
from k2sm.errors import K2smError, UsageError
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode, require_inert, texts_in
from k2sm.stack.making import ModelInTheMaking, is_keras_own, making_models
from k2sm.usercode.loader import load_custom_objects

_EXAMPLE = "Write it as in net.py:build or 'net.py:build(classes=3)'."


@dataclass(frozen=True)
class Recipe:
    """How to make a model: by `expression`, or else from the `saved` entry of a subclass."""

    modules: Sequence[str]
    expression: str = ""
    saved: Any = None
    trust_code: bool = False

    @property
    def name(self) -> str:
        """The one name that it needs of the user's code."""
        return _root(_parsed(self.expression)) if self.expression else str(self.saved["class_name"]).rpartition(">")[2]

    def make(self, era: Era) -> tuple[Any, UserCode]:
        """Run the code afresh, and return the model with it. Whatever it makes belongs to the current graph."""
        kit = stack.kit_for(era.writer)
        with making_models(kit, era.writer), contextlib.redirect_stdout(io.StringIO()):
            user = load_custom_objects(self.modules, era, [self.name], texts_in(self.saved))
            registered = {name: user[name] for name in user.registered}
            with kit.keras.utils.custom_object_scope(registered), self._naming_failures():
                return (self._evaluate if self.expression else self._from_config)(user, kit), user

    def _from_config(self, user: UserCode, kit: stack.Kit) -> Any:
        cls, config = user.layer(self.saved.get("registered_name"), self.name), copy.deepcopy(self.saved["config"])
        if cls is None or not issubclass(cls, kit.keras.Model):
            raise K2smError(
                f"The model uses code that is not in the file: {self.name}.",
                "Pass the Python file or module that defines this class with --custom-objects.",
            )
        require_inert(config, user, self.trust_code, self.name)
        with kit.keras.utils.custom_object_scope(user.named_in(config)):
            # Before TensorFlow 2, Keras's own from_config knows graphs of layers alone.
            is_plain = kit.predates_tensorflow_2 and is_keras_own(cls.from_config)
            return cls(**config) if is_plain else cls.from_config(config)

    def _evaluate(self, user: UserCode, kit: stack.Kit) -> Any:
        if self.name not in user and self.name not in user.imported:
            raise UsageError(f"{self.modules[0]} defines no {self.name}.", "Check the name in --architecture.")
        steps = [user[self.name] if self.name in user else user.imported[self.name]]
        for node in _chain(_parsed(self.expression)):
            steps.append(_after(steps[-1], node))
        for _ in range(2):  # a class, and then an instance that makes the model when it is called
            if callable(steps[-1]) and not isinstance(steps[-1], (kit.keras.layers.Layer, ModelInTheMaking)):
                steps.append(steps[-1]())
        models = _models_in(steps, kit)
        if len({id(one) for one in models.values()}) == 1:
            return next(iter(models.values()))
        calls = "()" * (len(steps) - 1 - len(_chain(_parsed(self.expression))))
        choices = [self.expression + calls + selector for selector in _models_in(steps[-1:], kit)]
        raise K2smError(
            f"{self.expression} gives {type(steps[-1]).__name__}, and not one Keras model.",
            f"Name one of its models in --architecture: {', '.join(choices)}."
            if choices
            else "Write a function that returns the model to convert, and name that in --architecture.",
        )

    @contextlib.contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except (K2smError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_users(frame)]
            where = f" at {Path(frames[-1][0].f_code.co_filename).name}:{frames[-1][1]}" if frames else ""
            detail = " ".join(str(error).split("Call arguments received")[0].split())[:500]
            remedy = "Check that line; --debug shows the calls that lead to it."
            if "must feed a value for placeholder" in detail:
                raise K2smError(
                    f"The code uses the value of a weight{where}, as when a layer is called on a constant. "
                    "Keras makes a constant of the result, and saves no weights for it.",
                    "Move that step into the `call` of a layer of your own, and train again.",
                ) from error
            raise K2smError(
                f"Making the model with {self.name} fails{where}: {type(error).__name__}: {detail}",
                remedy if frames else f"Give its arguments as literals: --architecture 'net.py:{self.name}(size=3)'.",
            ) from error


def _models_in(steps: list[Any], kit: stack.Kit) -> dict[str, Any]:
    """The result or the models in it, by what selects each. A class that wraps a model leaves it in an attribute."""
    result = steps[-1]
    items = (
        result.items() if isinstance(result, dict) else enumerate(result if isinstance(result, (tuple, list)) else ())
    )
    attributes = {f".{key}": one for step in steps for key, one in getattr(step, "__dict__", {}).items()}
    for held in ({"": result}, {f"[{key!r}]": one for key, one in items}, attributes):
        models = {key: one for key, one in held.items() if isinstance(one, (kit.keras.Model, ModelInTheMaking))}
        if models:
            return {key: one.model if isinstance(one, ModelInTheMaking) else one for key, one in models.items()}
    return {}


def _is_users(frame: Any) -> bool:
    """The loader gives the user's modules an `import` of their own."""
    return frame.f_builtins.get("__import__", __import__) is not __import__


def _parsed(expression: str) -> ast.expr:
    try:
        tree: Any = ast.parse(expression, mode="eval")
    except (SyntaxError, ValueError):
        raise UsageError(f"--architecture cannot read {expression}.", _EXAMPLE) from None
    for node in _chain(tree.body):
        if isinstance(node, ast.Call):
            _call(lambda *args, **kwargs: None, node)
        elif isinstance(node, ast.Subscript):
            _index(node)
    return tree.body


def _chain(node: ast.expr) -> list[Any]:
    """The attributes, calls and indices that follow the first name, in order."""
    if isinstance(node, ast.Name):
        return []
    if not isinstance(node, (ast.Attribute, ast.Call, ast.Subscript)):
        raise UsageError("--architecture takes a name, with attributes, calls and indices after it.", _EXAMPLE)
    return [*_chain(node.func if isinstance(node, ast.Call) else node.value), node]


def _root(node: ast.expr) -> str:
    while not isinstance(node, ast.Name):
        node = node.func if isinstance(node, ast.Call) else node.value  # type: ignore[attr-defined]
    return node.id


def _after(value: Any, node: Any) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(value, node.attr)
    return _call(value, node) if isinstance(node, ast.Call) else value[_index(node)]


def _index(node: Any) -> Any:
    try:  # before Python 3.9, a node of its own holds the index
        return ast.literal_eval(node.slice.value if type(node.slice).__name__ == "Index" else node.slice)
    except (ValueError, TypeError):
        raise UsageError("An index in --architecture must be a literal, as in 'net.py:build()[0]'.") from None


def _call(function: Any, node: ast.Call) -> Any:
    try:
        args = [ast.literal_eval(one) for one in node.args]
        kwargs = {str(one.arg): ast.literal_eval(one.value) for one in node.keywords}
    except (ValueError, TypeError):
        raise UsageError(
            "The arguments in --architecture must be literals: numbers, quoted strings, lists and the like.",
            "For any others, write a function that passes them, and name that.",
        ) from None
    return function(*args, **kwargs)
