"""Make one of the user's layers as Keras's loader does: by its own `from_config`, from its config as saved."""

from __future__ import annotations

import contextlib
import copy
import inspect
import re
from typing import Any, Iterator

from k2sm.errors import K2smError
from k2sm.meaning.catalogue import CODE_LAYERS
from k2sm.meaning.era import HALF_PRECISION
from k2sm.meaning.gate import entries_in, require_inert
from k2sm.meaning.plan import Plan
from k2sm.names import graph_name
from k2sm.source.description import Layer
from k2sm.source.topology import dtype_name, is_entry

_NO_EFFECT_AT_INFERENCE = re.compile(
    r"name|trainable|dtype|seed|weights|input_(shape|dim|length)|.*(init|initiali[sz]er|regulari[sz]er|constraint)s?"
)


def make_custom(layer: Layer, inner: dict[str, Any], plan: Plan, trust_code: bool) -> Any:
    """`inner` holds the layers that its config lists, built by the writer's rules."""
    if layer.made and layer.made.remake:
        return layer.made.remake()
    cls, config = plan.user.layer(layer.registered_name, layer.class_name), copy.deepcopy(dict(layer.saved))
    objects = plan.user.named_in(config)
    for key, built in inner.items():
        for entry, one in zip(*((config[key], built) if isinstance(built, list) else ([config[key]], [built]))):
            _hand_over(entry, one, objects)
    require_inert({key: config[key] for key in config if key not in inner}, plan.user, trust_code, layer.name)
    for key in inner:
        _require_inert_or_blank(config[key], plan, trust_code, layer.name)
    _settle_base_keys(layer, cls, config, plan)
    _note_absent_arguments(layer, cls, config, plan)
    with plan.kit.keras.utils.custom_object_scope(objects), in_writers_format(plan):
        return cls.from_config(config)


class _Prebuilt:
    """Takes a class's place in Keras's deserialiser, and gives each layer that is built already once."""

    def __init__(self) -> None:
        self.waiting: dict[str, Any] = {}
        self.cls: Any = None

    def from_config(self, config: dict[str, Any]) -> Any:
        built = self.waiting.pop(str(config.get("name")), None)
        return self.cls.from_config(config) if built is None else built


def _hand_over(entry: dict[str, Any], built: Any, objects: dict[str, Any]) -> None:
    name = entry["class_name"]
    if not isinstance(objects.get(name), _Prebuilt):
        objects[name] = _Prebuilt()
    objects[name].waiting[str(entry["config"].get("name"))], objects[name].cls = built, type(built)
    if "registered_name" in entry:  # later releases look a class up by this
        entry["registered_name"] = name


def _require_inert_or_blank(held: Any, plan: Plan, trust_code: bool, owner: str) -> None:
    """The user's code might read these entries itself. Their saved code is translated already, so it is left out."""
    for entry in list(entries_in(held)):
        if entry["class_name"] in CODE_LAYERS:
            entry["config"] = {"name": entry["config"].get("name")}
    require_inert(held, plan.user, trust_code)


def _settle_base_keys(layer: Layer, cls: Any, config: dict[str, Any], plan: Plan) -> None:
    """Keras's own base class wrote these keys, and reads them."""
    if config.get("name") == layer.name:
        config["name"] = graph_name(layer.name)
    declares_input = isinstance(config.get("batch_input_shape"), (list, tuple)) and plan.era.standalone_before(2)
    if declares_input and "input_dtype" not in inspect.signature(cls.__init__).parameters:
        config.pop("input_dtype", None)
    dtype = config.get("dtype")
    if isinstance(dtype, str) or is_entry(dtype):
        name = str(dtype_name(dtype))
        config["dtype"] = "float32" if name in HALF_PRECISION else name
        layer.departures += ["half_precision_as_float32"] if name in HALF_PRECISION else []


def _note_absent_arguments(layer: Layer, cls: Any, config: dict[str, Any], plan: Plan) -> None:
    """A layer without `get_config` saves none of its arguments, so it may have been made with any."""
    if not _is_users(cls.__init__) or _is_users(cls.from_config):
        return
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    absent = [
        one for one in parameters if one.name not in config and one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
    ]
    required = ", ".join(one.name for one in absent if one.default is one.empty)
    if required:
        raise K2smError(
            f"The config of layer '{layer.name}' lacks {required}: {layer.class_name} had no get_config that saves it.",
            "In the source that you pass, give each such argument the value that the model was made with as a default.",
        )
    optional = ", ".join(one.name for one in absent if not _NO_EFFECT_AT_INFERENCE.fullmatch(one.name))
    if optional:
        text = f"The config of {layer.class_name} lacks {optional}; the defaults in its source are used."
        plan.era.assumptions.assume("constructor-arguments", "defaults", text)


def _is_users(function: Any) -> bool:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package not in ("keras", "tf_keras", "tensorflow", "tensorflow_core", "k2sm")


@contextlib.contextmanager
def in_writers_format(plan: Plan) -> Iterator[None]:
    """The Keras layers that custom code makes take their data format from the writer's default."""
    backend = plan.kit.keras.backend
    before = backend.image_data_format()
    backend.set_image_data_format(plan.era.data_format)
    try:
        yield
    finally:
        backend.set_image_data_format(before)


def note_sublayers(layer: Layer, built: Any, plan: Plan) -> None:
    """Report what the writer's era did to the Keras layers that this one has made."""
    found: dict[int, Any] = {}
    pending = [built]
    while pending:
        one = pending.pop()
        if isinstance(one, (list, tuple)):
            pending.extend(one)
        elif hasattr(type(one), "add_weight") and id(one) not in found:
            found[id(one)] = one
            pending += vars(one).values()
    plan.note_sublayers(
        layer, {cls.__name__ for one in found.values() for cls in type(one).__mro__ if not _is_users(cls)}
    )
    if any(vars(one).get("data_format") == "channels_first" for one in found.values() if one is not built):
        plan.era.data_format_for(f"Layer '{layer.name}'")
