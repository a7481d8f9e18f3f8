"""Write the pages of docs/ that repeat what the code says. A test fails while they are out of date."""

from pathlib import Path

import click

from k2sm.cli.commands import k2sm
from k2sm.meaning.rules import RULES

DOCS = Path(__file__).resolve().parents[1] / "docs"


def commands_page():
    lines = ["# Commands", "", "`python -m k2sm` is the same program. This page repeats `k2sm COMMAND --help`."]
    for name, command in k2sm.commands.items():
        context = click.Context(command, info_name=f"k2sm {name}", terminal_width=100, help_option_names=[])
        lines += ["", f"## {name}", "", "```text", command.get_help(context), "```"]
    return "\n".join(lines) + "\n"


def rules_page():
    lines = [
        "# Rules",
        "",
        "The same config has meant different things in different releases of Keras. Each rule below restores what the",
        "writer of a file meant. They apply in this order, on both stacks. A report lists those that changed a model.",
        "",
        "| Rule | What it knows |",
        "|---|---|",
    ]
    return "\n".join(lines + [f"| `{rule.name}` | {rule.about} |" for rule in RULES]) + "\n"


PAGES = {"commands.md": commands_page, "rules.md": rules_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
