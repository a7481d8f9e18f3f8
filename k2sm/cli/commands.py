"""The commands and their options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence

import click

import k2sm as api  # which imports a job only when it is asked for
from k2sm.errors import UsageError
from k2sm.export.formats import FORMATS
from k2sm.options import IMAGE_RESIZINGS, IMAGE_SCALINGS, QUANTIZATIONS, TARGETS, parse_shape, split_tags
from k2sm.version import __version__


@dataclass
class Request:
    """A parsed command line. `job` takes the progress callback and returns the report."""

    command: str
    job: Callable[[Any], dict[str, Any]]
    quiet: bool
    debug: bool
    as_json: bool


class GroupedCommand(click.Command):
    """A command whose help lists its options under headings, and ends in examples."""

    def __init__(
        self, name: str, groups: dict[str, list[click.Option]], arguments: Sequence[click.Argument], **rest: Any
    ) -> None:
        super().__init__(name, params=[*arguments, *(option for group in groups.values() for option in group)], **rest)
        self.groups = groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.groups.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [record for record in (option.get_help_record(ctx) for option in options) if record], col_max=26
                )

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in (self.epilog or "").splitlines()))


def _option(names: str, text: str, metavar: str | None = None, **rest: Any) -> click.Option:
    # With is_flag=False, click would make the value optional, and take "-1to1" for another option.
    return click.Option(names.split(), help=text, metavar=metavar, is_flag=None if metavar else True, **rest)


def _choice(name: str, text: str, choices: Sequence[str], metavar: str | None = None, **rest: Any) -> click.Option:
    return _option(name, text, metavar or "|".join(choices), type=click.Choice(choices), **rest)


def _shapes(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, list[int | None]]:
    shapes = {}
    for text in given:
        key, _, sizes = text.rpartition("=")
        shape = parse_shape(sizes)
        if not key or not shape:
            raise click.BadParameter("write it as KEY=1,224,224,3, with None for a dynamic dimension.")
        shapes[key] = shape
    return shapes


def _answers(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    answers = dict(text.partition("=")[::2] for text in given)
    if not all(answers.values()) or len(answers) < len(set(given)):
        raise click.BadParameter("write it as NAME=CHOICE, with one choice for each name.")
    return answers


def _tags(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> list[str]:
    return split_tags(given)


_ARCHITECTURE = _option(
    "--architecture", "For a weights-only file: JSON, YAML, or the code that makes it, as in net.py:build.", "SOURCE"
)
_ASSUME = _option(
    "--assume",
    "Settle something that the file cannot say. Repeatable.",
    "NAME=CHOICE",
    multiple=True,
    callback=_answers,
)
_MODEL = [
    _ARCHITECTURE,
    _option("--ignore-unused-weights", "Allow weights in the file that the model lacks."),
    _option(
        "--custom-objects", "Python file or module with your layers and functions. Repeatable.", "SOURCE", multiple=True
    ),
    _option("--vocabulary", "A vocabulary file that a layer names by path. Repeatable.", "FILE", multiple=True),
    _option("--trust-code", "Run Lambda bytecode that cannot be translated."),
    _ASSUME,
]
_SHAPE = [
    _option("--batch-size", "Fix the batch dimension.", "N", type=int),
    _option(
        "--input-shape",
        "Set an input's shape, as in inputs=None,224,224,3. Repeatable.",
        "KEY=SHAPE",
        multiple=True,
        callback=_shapes,
    ),
    _option(
        "--output-layer",
        "End the model at this layer; outer/inner for a nested one. Repeatable.",
        "NAME",
        multiple=True,
    ),
]
_NAMES = [
    _option("--input-key", "Key of an input: once for each in the model's order, or OLD=NEW.", "KEY", multiple=True),
    _option("--output-key", "Key of an output, likewise.", "KEY", multiple=True),
    _option(
        "--signature",
        "Name of the signature; of a SavedModel's several, the one to keep. Default: serving_default.",
        "NAME",
    ),
    _option("--tags", "Tags of the MetaGraph. Default: serve.", "TAG,...", multiple=True, callback=_tags),
]
_CHECK = [
    _option("--inputs", "Also compare on your own samples (.npy or .npz).", "FILE"),
    _option("--expected", "The outputs recorded for --inputs (.npy or .npz).", "FILE"),
    _option("--python", "Also compare with the Keras of this interpreter. The file's code runs there.", "PATH"),
    _option("--quick", "Compare with k2sm's own build alone, not with Keras's loader."),
    _option("--rtol", "Allowed error, as a share of each output's spread.", "X", type=float),
    _option("--atol", "Allowed absolute error.", "X", type=float),
    _option("--seed", "Seed of the synthetic inputs. Default: 0.", "N", type=int),
]
_FORM = [
    _choice(
        "--format",
        "saved-model (the default), graph-def for a bare .pb, onnx or tflite.",
        list(FORMATS),
        "FORMAT",
    ),
    _option("--as-text", "Write .pbtxt instead of .pb."),
    _option("--keep-variables", "Put the weights in variables/."),
    _option("--fuse", "Use fused kernels, which TensorFlow runs and other converters may not."),
    _choice("--quantize", "Store weights in a half or a quarter of the size.", QUANTIZATIONS),
    _option("--force", "Replace another tool's export, or one that you added files to."),
]
_SERVING = [
    _option("--model-version", "Publish into OUTPUT/<number>; never overwrites.", "N|next"),
    _option("--warmup", "Add warm-up requests."),
    _choice(
        "--image-input",
        f"Add a signature for image files, scaled as one of: {', '.join(IMAGE_SCALINGS)}.",
        IMAGE_SCALINGS,
        "SCALING",
    ),
    _choice(
        "--image-resize",
        "How that signature resizes. Default: bilinear; load_img uses nearest.",
        IMAGE_RESIZINGS,
        "METHOD",
    ),
    _option("--labels", "Class names, one a line or as JSON. Adds the outputs labels and scores.", "FILE"),
    _option("--top-k", "How many of the best labels. Default: 5.", "N", type=int),
    _choice("--target", "Fail unless the export runs on this TensorFlow.", TARGETS),
]
_MANY = [_option("--jobs -j", "Models at once. Default: as many as the cores and the memory allow.", "N", type=int)]
_OUTPUT = [
    _option("--json as_json", "Print one JSON object, on failure too."),
    _option("--quiet -q", "Print nothing unless it fails."),
    _option("--debug", "Show TensorFlow's logging, and tracebacks."),
]


def _request(command: str, job: Callable[..., dict[str, Any]]) -> Callable[..., Request]:
    def parsed(quiet: bool, debug: bool, as_json: bool, **options: Any) -> Request:
        return Request(command, lambda progress: job(progress, **options), quiet, debug, as_json)

    return parsed


def _convert(progress: Any, no_verify: bool, **options: Any) -> dict[str, Any]:
    return api.convert(progress=progress, verify=not no_verify, **options)


def _verify(progress: Any, paths: Sequence[str], **options: Any) -> dict[str, Any]:
    if len(paths) > 2:
        raise UsageError("verify takes an export, or a model and an export.")
    return api.verify(*paths, progress=progress, **options)


k2sm = click.Group(
    "k2sm",
    help="Turn a Keras file into a frozen TensorFlow SavedModel, and prove that the numbers match.",
    epilog="Exit codes: 0 done, 1 the numbers differ, 2 wrong usage, 3 cannot be done.",
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        GroupedCommand(
            "convert",
            {
                "The model": _MODEL,
                "Shape and cut": _SHAPE,
                "Names in the export": _NAMES,
                "Form of the export": _FORM,
                "TensorFlow Serving": _SERVING,
                "Verification": [*_CHECK, _option("--no-verify", "Skip the comparison with Keras.")],
                "Many models": _MANY,
                "Output": _OUTPUT,
            },
            [click.Argument(["model"]), click.Argument(["output"], required=False)],
            callback=_request("convert", _convert),
            help="Convert a Keras file, a SavedModel, a folder of models or a project file, and verify the result.\n\n"
            "OUTPUT is <stem>_savedmodel beside MODEL unless given. For a project it picks one of its exports, "
            "and options apply to all.",
            short_help="Convert a Keras file and verify the result.",
            epilog="k2sm convert model.h5\n"
            "k2sm convert weights.h5 export --architecture model.json\n"
            "k2sm convert model.h5 models/cats --model-version next --warmup\n"
            "k2sm convert model.h5 model.pb --format graph-def --quantize int8\n"
            "k2sm convert models exports --jobs 4\n"
            "k2sm convert k2sm.yaml",
        ),
        GroupedCommand(
            "inspect",
            {"The model": [_ARCHITECTURE, _ASSUME], "Output": _OUTPUT},
            [click.Argument(["path"])],
            callback=_request("inspect", lambda progress, **options: api.inspect(**options)),
            help="Describe a Keras file, a SavedModel or a GraphDef, and say what stands in its way. "
            "A folder of models or a project file gives one table.",
            short_help="Describe a Keras file or an export.",
            epilog="k2sm inspect model.h5\nk2sm inspect model_savedmodel\nk2sm inspect models",
        ),
        GroupedCommand(
            "verify",
            {
                "The model": _MODEL,
                "Shape and cut, where the export does not record them": _SHAPE,
                "Names in the export": _NAMES,
                "Verification": _CHECK,
                "Many models": _MANY,
                "Output": _OUTPUT,
            },
            [click.Argument(["paths"], nargs=-1, required=True, metavar="[MODEL] EXPORT")],
            callback=_request("verify", _verify),
            help="Compare an export with its Keras file, with another SavedModel or, without MODEL, "
            "with the record that convert stored in it. Given a project file, compare each export with its models.",
            short_help="Check that an export gives Keras's numbers.",
            epilog="k2sm verify model.h5 model_savedmodel\n"
            "k2sm verify model_savedmodel\n"
            "k2sm verify model.h5 frozen.pb --inputs x.npy --expected y.npy\n"
            "k2sm verify k2sm.yaml",
        ),
    ],
)
click.version_option(__version__, message="k2sm %(version)s")(k2sm)
