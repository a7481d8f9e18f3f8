"""Write the pages of docs/ that repeat what the code says. A test fails while they are out of date."""

import itertools
from pathlib import Path

import click

from k2sm.cli.commands import k2sm
from k2sm.meaning.assumptions import QUESTIONS
from k2sm.meaning.rules import RULES
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS

DOCS = Path(__file__).resolve().parents[1] / "docs"
FAMILIES = {KERAS1: "Keras 1", STANDALONE: "Keras 2.0 to 2.3", TF_KERAS: "tf.keras", KERAS3: "Keras 3"}


def commands_page():
    lines = ["# Commands", "", "`python -m k2sm` is the same program. This page repeats `k2sm COMMAND --help`."]
    for name, command in k2sm.commands.items():
        context = click.Context(command, info_name=f"k2sm {name}", terminal_width=100, help_option_names=[])
        lines += ["", f"## {name}", "", "```text", command.get_help(context), "```"]
    return "\n".join(lines) + "\n"


def writers_of(rule):
    """A key that sorts the oldest writers first, and ends in their title."""
    held = {
        family
        for family, since, before in rule.writers.spans
        if not (family == KERAS1 and since >= (2,)) and not (family == STANDALONE and before <= (2,))
    }
    if held == FAMILIES.keys():
        return [len(FAMILIES)], "Any writer"
    *others, last = [title for family, title in FAMILIES.items() if family in held]
    title = f"{', '.join(others)} and {last}" if others else last
    places = [place for place, family in enumerate(FAMILIES) if family in held]
    return places, f"{title}, on Theano" if rule.writers.backend == "theano" else title


def rules_page():
    lines = [
        "# Rules and assumptions",
        "",
        "The same config has meant different things in different releases of Keras. Each rule restores what the writer",
        "of a file meant, on both stacks, and touches only Keras's own layers. A report lists those that made a",
        "difference. A rule *departs* where the installed Keras's loader may compute something else; only there is a",
        "disagreement with that loader [excused](verification.md). tf.keras includes tf_keras.",
    ]
    for (_, title), rules in itertools.groupby(sorted(RULES, key=writers_of), writers_of):
        lines += ["", f"## {title}", "", "| Rule | What it knows | Departs |", "|---|---|---|"]
        lines += [f"| `{rule.name}` | {rule.about} | {rule.departs.value} |" for rule in rules]
    lines += [
        "",
        "## Assumptions",
        "",
        "`--assume NAME=CHOICE` answers what a [file cannot say](support.md#what-a-file-cannot-say). A name with one",
        "choice can only be confirmed.",
        "",
        "| Name | Choices | Question |",
        "|---|---|---|",
    ]
    lines += [f"| `{name}` | {', '.join(one.choices)} | {one.about} |" for name, one in QUESTIONS.items()]
    return "\n".join(lines) + "\n"


PAGES = {"commands.md": commands_page, "rules.md": rules_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
