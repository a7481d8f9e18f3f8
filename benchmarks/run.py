"""Time k2sm and its peers in turn, as whole processes, and print the medians and their ratios as Markdown."""

import argparse
import tempfile
from pathlib import Path

import answering
import converting
from measuring import HERE, table
from stacks import CHECKS, Stack

STACKS = ("reference", "current")
MODELS = ("mlp", "mobilenetv2", "resnet50", "vgg16", "bilstm", "transformer")
SERVED = ("mlp", "lstm", "gru", "bilstm", "transformer", "unet", "mobilenetv2", "resnet50", "densenet121")
_COMPARED = ("Check", "k2sm", "Fastest peer", "Speed", "Memory")
PARTS = {
    "conversion": (converting.from_files, ["Model", *_COMPARED]),
    "ways": (converting.by_other_ways, ["Model", "Way in", *_COMPARED]),
    "formats": (converting.to_other_formats, ["Model", "Format", *_COMPARED]),
    "folder": (
        converting.of_a_folder,
        ["Check", "Loop over the peer", "One job", "Two jobs", "Speed of one", "Speed of two", "Two over one"],
    ),
    "depth": (converting.of_deep_models, ["What", "5 layers", "500", "5,000", "5,000 over 500, after the import"]),
    "overhead": (converting.fixed_costs, ["What", "Cost"]),
    "start": (answering.first_answers, ["Model", "Export", "First answer", "Peak memory"]),
    "serving": (answering.steady_answers, ["Model", "Batch", "Fastest peer", "k2sm", "k2sm --fuse"]),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    for stack in STACKS:
        parser.add_argument(f"--{stack}", metavar="PYTHON", help=f"a Python with k2sm's {stack} stack")
    for option, choices in {
        "--stacks": STACKS,
        "--parts": PARTS,
        "--checks": CHECKS,
        "--ways": converting.WAYS,
    }.items():
        parser.add_argument(option, nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--models", nargs="+", default=MODELS, help="of the part conversion; names from models.py")
    parser.add_argument("--other-models", nargs="+", default=["resnet50", "transformer"], help="of ways and formats")
    parser.add_argument("--served", nargs="+", default=SERVED, help="the models of the part serving")
    parser.add_argument("--looped", type=int, default=40, help="how many models of the folder the peer is timed on")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=HERE.parent / ".envs" / "models", help="where models are kept")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    pythons = {name: getattr(arguments, name) for name in arguments.stacks}
    with tempfile.TemporaryDirectory() as scratch:
        stacks = [Stack(name, python, arguments, Path(scratch)) for name, python in pythons.items() if python]
        for rows_of, headings in map(PARTS.get, arguments.parts):
            table(["Stack", *headings], ([stack.name, *row] for stack in stacks for row in rows_of(stack)))


if __name__ == "__main__":
    main()
