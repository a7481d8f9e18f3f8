"""The options of the three jobs, and which of them go together."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from k2sm.errors import UsageError

QUANTIZATIONS = ("float16", "int8")
IMAGE_SCALINGS = ("0to1", "-1to1", "caffe", "torch", "none")
IMAGE_RESIZINGS = ("bilinear", "nearest")
TARGETS = ("1.15",)
DEFAULT_SIGNATURE = "serving_default"
DEFAULT_TAG = "serve"
IMAGE_SIGNATURE = "serving_image"
LABEL_KEYS = ("labels", "scores")
DEFAULT_TOP_K = 5

_CHOICES = {
    "quantize": QUANTIZATIONS,
    "image_input": IMAGE_SCALINGS,
    "image_resize": IMAGE_RESIZINGS,
    "target": TARGETS,
}
_CODE_ARCHITECTURE = re.compile(r"(.+?):([^\W\d][\w.]*(?:[(\[].*)?)", re.DOTALL)
_LISTS = ("custom_objects", "vocabulary", "output_layer", "input_key", "output_key", "tags")

VERIFYING_OPTIONS = ("inputs", "python", "rtol", "atol")
Files = Sequence[str]  # a project file goes by the annotations, to read each value and to find the paths


@dataclass
class SharedOptions:
    """Each field is the command-line option of the same name."""

    architecture: str | os.PathLike[str] | None = None
    ignore_unused_weights: bool = False
    custom_objects: Files = ()
    vocabulary: Files = ()
    trust_code: bool = False
    assume: Mapping[str, str] = field(default_factory=dict)
    output_layer: Sequence[str] = ()
    batch_size: int | None = None
    input_shape: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    input_key: Sequence[str] = ()
    output_key: Sequence[str] = ()
    signature: str | None = None
    tags: Sequence[str] = ()
    inputs: str | os.PathLike[str] | None = None
    expected: str | os.PathLike[str] | None = None
    python: str | os.PathLike[str] | None = None
    quick: bool = False
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in _LISTS:
            given: Any = getattr(self, name)
            values = [str(one) for one in ([given] if isinstance(given, (str, os.PathLike)) else given)]
            setattr(self, name, values)
            _require(all(values), f"{flag(name)} cannot be empty.")
            _require(len(set(values)) == len(values), f"{flag(name)} has the same value twice.")
        self.input_shape = {key: list(shape) for key, shape in (self.input_shape or {}).items()}
        self.assume = {name: str(choice) for name, choice in (self.assume or {}).items()}
        sizes = [size for shape in self.input_shape.values() for size in shape] + [self.batch_size]
        _require(all(size is None or size > 0 for size in sizes), "A size must be 1 or more.")
        _require(all(self.input_shape.values()), "--input-shape needs at least the batch dimension.")
        tolerances = [value for value in (self.rtol, self.atol) if value is not None]
        _require(all(0 <= value < math.inf for value in tolerances), "A tolerance must be finite and not negative.")
        _require(0 <= self.seed < 2**32, "--seed must be from 0 to 4294967295.")
        _require(self.signature != "", "--signature cannot be empty.")
        _require(not self.expected or self.inputs, "--expected needs --inputs: the samples that gave those outputs.")
        _require(not (self.quick and self.python), "--quick cannot be combined with --python, which it would skip.")

    @property
    def architecture_code(self) -> tuple[str, str] | None:
        """The file or module, and the name or call in it, where the architecture is the user's code."""
        found = self.architecture and _CODE_ARCHITECTURE.fullmatch(str(self.architecture))
        return (found[1], found[2]) if found and not os.path.isfile(found[0]) else None

    @property
    def runs_code(self) -> bool:
        """Whether code that is not k2sm's may run in the process that does the job."""
        return bool(self.custom_objects or self.trust_code or self.architecture_code)


@dataclass
class VerifyOptions(SharedOptions):
    pass


@dataclass
class ConvertOptions(SharedOptions):
    verify: bool = True
    force: bool = False
    format: str = "saved-model"
    as_text: bool = False
    keep_variables: bool = False
    fuse: bool = False
    quantize: str | None = None
    model_version: int | str | None = None
    warmup: bool = False
    image_input: str | None = None
    image_resize: str | None = None
    labels: str | os.PathLike[str] | None = None
    top_k: int | None = None
    target: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in _CHOICES.items():
            _require(getattr(self, name) in (None, *choices), f"{flag(name)} takes one of: {', '.join(choices)}.")
        if self.model_version not in (None, "next"):
            number = str(self.model_version)
            _require(number.isascii() and number.isdigit(), "--model-version takes a whole number or 'next'.")
            self.model_version = str(int(number))
        for name in VERIFYING_OPTIONS:
            _require(
                self.verify or getattr(self, name) is None,
                f"{flag(name)} cannot be combined with --no-verify: only verification uses it.",
            )
        _require(self.image_input or not self.image_resize, "--image-resize needs --image-input.")
        _require(self.labels or self.top_k is None, "--top-k needs --labels.")
        _require(self.top_k is None or self.top_k > 0, "--top-k must be 1 or more.")
        _require(
            not (self.force and self.model_version),
            "--force cannot be combined with --model-version: Serving never reloads a number, "
            "so a version is never overwritten.",
        )
        _require(
            not (self.image_input and self.signature == IMAGE_SIGNATURE),
            f"--signature cannot be {IMAGE_SIGNATURE} with --image-input, whose own signature has that name.",
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_shape(text: str) -> list[int | None] | None:
    """The shape that is written as 1,224,224,3, with None for a dynamic dimension, if this is one."""
    sizes = [size.strip() for size in text.strip("()[] ").split(",")]
    if not all(re.fullmatch(r"[0-9]{1,18}|-1|None|\?", size) for size in sizes):
        return None
    return [int(size) if size.isdigit() else None for size in sizes]


def split_tags(given: Sequence[str]) -> list[str]:
    return [tag.strip() for text in given for tag in text.split(",")]


def _require(condition: Any, cause: str) -> None:
    if not condition:
        raise UsageError(cause)
