"""Run a command line: keep TensorFlow quiet, print the report or the error, and choose the exit code."""

from __future__ import annotations

import contextlib
import io
import json
import os
import traceback
from typing import IO, Any, Callable, Iterator, Sequence

import click

from k2sm.cli.commands import Request, k2sm
from k2sm.errors import K2smError, MismatchError, UsageError
from k2sm.report.failure import failure_report
from k2sm.stack import system

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


def run(
    arguments: Sequence[str],
    out: IO[str],
    err: IO[str],
    own_process: bool = False,
    before_report: Callable[[], None] = lambda: None,
) -> int:
    """Return the exit code."""
    request = Request("", lambda progress: {}, False, False, as_json="--json" in arguments)
    try:
        with contextlib.redirect_stdout(io.StringIO()) as answer:  # on a closed pipe, click would exit with 1
            parsed = k2sm.main(list(arguments) or ["--help"], prog_name="k2sm", standalone_mode=False)
        if not isinstance(parsed, Request):  # --help or --version
            return _deliver(lambda: out.write(answer.getvalue()), 0 if arguments else UsageError.exit_code, out, err)
        request = parsed
        if own_process:
            _divert_library_output(request.debug)
        with _progress_line(err, not request.quiet and not request.debug) as progress:
            report = request.job(progress)
    except click.ClickException as error:
        report = failure_report(UsageError(error.format_message(), "See `k2sm COMMAND --help`."))
    except BaseException as error:  # the user's own code may raise anything, or call exit()
        if isinstance(error, KeyboardInterrupt) and not own_process:
            raise
        if request.debug:
            traceback.print_exc(file=err)
        report = failure_report(error)
    code = max(map(_exit_code, report.get("models", [report])))
    before_report()
    return _deliver(lambda: _print(request, report, code, out, err), code, out, err)


def _deliver(write: Callable[[], object], code: int, out: IO[str], err: IO[str]) -> int:
    """A failed job keeps its exit code, whatever becomes of its report."""
    try:
        write()
        out.flush()
        err.flush()
    except OSError as error:
        if system.is_closed_pipe(error):
            return code or _CLOSED_PIPE
        with contextlib.suppress(OSError):
            print(f"Error: The report cannot be written: {error.strerror}.", file=err, flush=True)
        return code or K2smError.exit_code
    return code


def _exit_code(report: dict[str, Any]) -> int:
    if "error" in report:
        return report["error"]["exit_code"]
    return 0 if report.get("passed", True) else MismatchError.exit_code


def _divert_library_output(debug: bool) -> None:
    """TensorFlow's C++ and the user's layers write straight to both descriptors, which only the report may use."""
    if not debug:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)


@contextlib.contextmanager
def _progress_line(err: IO[str], wanted: bool) -> Iterator[Any]:
    if not wanted or not system.is_terminal(err):
        yield lambda step, done, total: None
        return
    from k2sm.report.progress import progress_line

    with progress_line(err) as show:
        yield show


def _print(request: Request, report: dict[str, Any], code: int, out: IO[str], err: IO[str]) -> None:
    failures = [one for one in report.get("models", [report]) if "error" in one]
    if request.as_json:
        always = {"first_diverging_layer": None} if request.command == "verify" else {}
        out.write(json.dumps({"ok": not code, **always, **report}, indent=2) + "\n")
    if not failures and (request.as_json or (request.quiet and not code)):
        return
    from k2sm.report import many, text
    from k2sm.report.page import Page

    if "error" not in report and not request.as_json:
        show = {"convert": text.show_conversion, "inspect": text.show_inspection, "verify": text.show_verification}
        if "models" in report:
            show = {"convert": many.show_results, "inspect": many.show_summaries, "verify": many.show_results}
        show[request.command](Page(out), report)
        out.flush()
    for failure in failures:
        if "verification" in failure:
            text.show_verification(Page(err), failure["verification"])
        text.show_error(Page(err), failure)
