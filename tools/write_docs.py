"""Write the pages of docs/ that repeat what the code says. A test fails while they are out of date."""

from pathlib import Path

import click

from k2sm.cli.commands import k2sm
from k2sm.meaning.assumptions import QUESTIONS
from k2sm.meaning.rules import GROUPS

DOCS = Path(__file__).resolve().parents[1] / "docs"


def commands_page():
    lines = ["# Commands", "", "`python -m k2sm` is the same program. This page repeats `k2sm COMMAND --help`."]
    for name, command in k2sm.commands.items():
        context = click.Context(command, info_name=f"k2sm {name}", terminal_width=100, help_option_names=[])
        lines += ["", f"## {name}", "", "```text", command.get_help(context), "```"]
    return "\n".join(lines) + "\n"


def rules_page():
    lines = [
        "# Rules and assumptions",
        "",
        "The same config has meant different things in different releases of Keras. Each rule restores what the writer",
        "of a file meant, and touches only Keras's own layers. They apply in this order, on both stacks, and a report",
        "lists those that made a difference. A rule *departs* where the installed Keras's loader may compute something",
        "else; only there is a disagreement with that loader [excused](verification.md).",
    ]
    for title, rules in GROUPS.items():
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
