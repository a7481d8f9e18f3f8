"""Recognise a Lambda that was given a library's own function, such as `Lambda(tf.nn.softmax)`.

The file then holds the library's bytecode, or that of a decorator around it. Its name says more than either.
Modules and files that the config names are compared, never imported.
"""

from __future__ import annotations

import re

from k2sm.code import allowed
from k2sm.code.bytecode.unmarshal import Code
from k2sm.code.errors import NotAllowed, Undecidable

_KERAS_MODULE = re.compile(
    r"(?:tensorflow\.python\.|tf_)?keras(?:\.src)?\.(ops\.image|ops|activations|backend|applications\.\w+)\b"
)
_TENSORFLOW_MODULE = re.compile(r"tensorflow\.python\.ops\.([\w.]+)")
_DECORATORS = ("tensorflow.python.util.dispatch", "tensorflow.python.util.traceback_utils")
_INSTALLED_FILE = re.compile(r".*-packages/(.+)\.py")


def by_name(module: str, name: str) -> str | None:
    """The allowed name of the function that this module defines."""
    keras, tensorflow = _KERAS_MODULE.match(module), _TENSORFLOW_MODULE.fullmatch(module)
    if keras:
        found = allowed.canonical(f"keras.{keras[1]}.{name}")
        return found if allowed.is_name(found) else None
    if not tensorflow and module not in _DECORATORS:
        return None
    # Releases move functions between modules, and standalone Keras does not record the module.
    namesakes = {home: functions[name][0] for home, functions in allowed.TENSORFLOW.items() if name in functions}
    if tensorflow and tensorflow[1] in namesakes:
        return namesakes[tensorflow[1]]
    return namesakes.popitem()[1] if len(namesakes) == 1 else None


def by_code(module: object, code: Code, closure: tuple[object, ...]) -> str | None:
    file = _INSTALLED_FILE.fullmatch(code.file.replace("\\", "/"))
    home = file[1].replace("/", ".").replace("tensorflow_core", "tensorflow") if file else ""
    # A decorator holds the function that it wraps, which Keras saves as its name.
    is_decorator = home in _DECORATORS
    name = str(closure[0]) if is_decorator and closure else code.name
    found = by_name(module if isinstance(module, str) else home, name)
    if is_decorator and name == "op_dispatch_handler":  # a second decorator
        raise Undecidable(f"It is a function of {str(module)[:200]!a}, and the file holds only TensorFlow's decorator.")
    if is_decorator and not found:
        raise NotAllowed(f"the library function {name}")
    return found
