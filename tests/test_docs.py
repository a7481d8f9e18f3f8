"""The manual's commands run, and its reference pages say what the code says."""

import dataclasses
import re
import runpy
import shlex

import pytest

import k2sm
from k2sm.cli.commands import k2sm as command_line
from k2sm.options import ConvertOptions, VerifyOptions
from support import ROOT, SAMPLES, cli

PAGES = runpy.run_path(str(ROOT / "tools" / "write_docs.py"))["PAGES"]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "sample_models").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)


def test_the_readmes_commands_run(clone):
    commands = [
        line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines() if line.startswith("k2sm ")
    ]
    assert len(commands) >= 3
    for command in commands:
        result = cli(*shlex.split(command)[1:])
        assert (command, result.code, result.err) == (command, 0, "")


def test_the_api_example_runs(clone, capsys):
    (example,) = blocks(ROOT / "docs" / "api.md", "python")
    exec(example, {})
    assert "'key': 'inputs'" in capsys.readouterr().out


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == PAGES[name](), "run tools/write_docs.py"


@pytest.mark.parametrize(("command", "options"), [("convert", ConvertOptions), ("verify", VerifyOptions)])
def test_the_api_has_the_command_lines_options(command, options):
    names = {option.name for group in command_line.commands[command].groups.values() for option in group}
    fields = {field.name.replace("verify", "no_verify") for field in dataclasses.fields(options)}
    assert names - {"as_json", "quiet", "debug", "jobs"} == fields
    defaults = dict(getattr(k2sm, command).__kwdefaults__)
    defaults.pop("progress", None)
    defaults.pop("jobs", None)
    assert defaults.keys() == vars(options()).keys()
    assert options(**{name: value for name, value in defaults.items() if value is not None}) == options()


def test_inspect_has_the_command_lines_options():
    names = {option.name for option in command_line.commands["inspect"].params}
    assert names - {"path", "as_json", "quiet", "debug"} == k2sm.inspect.__kwdefaults__.keys()


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"[\w`]\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
