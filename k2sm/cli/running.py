"""Run a command line: keep TensorFlow quiet, print the report or the error, and exit."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import sys
import traceback
from typing import IO, Any, Iterator, NoReturn, Sequence

import click

from k2sm.cli.commands import Request, k2sm
from k2sm.errors import K2smError, MismatchError, UsageError
from k2sm.report.failure import failure_report


class _Stopped(BaseException):
    """A signal, raised so that the temporary export is cleared away."""


def main() -> NoReturn:
    gc.disable()
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    # oneDNN has kernels that a plain CPU build lacks, and rounds differently from one CPU to the next.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    sys.path.append(os.getcwd())  # --custom-objects finds a module here, as it does under `python -m`
    out, err = (open(os.dup(number), "w", errors="backslashreplace") for number in (1, 2))  # noqa: SIM115
    try:
        code = run(sys.argv[1:], out, err, own_process=True)
        for stream in (out, err, sys.stdout, sys.stderr):
            stream.flush()
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    os._exit(code)  # taking TensorFlow's objects down one by one would add half a second


def _stop(number: int, frame: Any) -> None:
    raise _Stopped(number)


def run(arguments: Sequence[str], out: IO[str], err: IO[str], own_process: bool = False) -> int:
    """Return the exit code."""
    request = Request("", lambda progress: {}, False, False, as_json="--json" in arguments)
    try:
        parsed = k2sm.main(list(arguments) or ["--help"], prog_name="k2sm", standalone_mode=False)
        if not isinstance(parsed, Request):  # --help or --version
            return 0 if arguments else UsageError.exit_code
        request = parsed
        if own_process:
            _divert_library_output(request.debug)
        with _progress_line(err, not request.quiet and not request.debug) as progress:
            report = request.job(progress)
    except click.ClickException as error:
        report = failure_report(UsageError(error.format_message(), "See `k2sm COMMAND --help`."))
    except _Stopped as stop:
        report = failure_report(K2smError("Stopped by a signal; there is no partial export."))
        report["error"]["exit_code"] = 128 + stop.args[0]
    except (Exception, SystemExit) as error:  # the user's own code may call exit()
        if request.debug:
            traceback.print_exc(file=err)
        report = failure_report(error)
    code = max(map(_exit_code, report.get("models", [report])))
    _print(request, report, code, out, err)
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
    if not wanted or not err.isatty():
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
    from k2sm.report import text
    from k2sm.report.page import Page

    if "error" not in report and not request.as_json:
        show = {"convert": text.show_conversion, "inspect": text.show_inspection, "verify": text.show_verification}
        show[request.command](Page(out), report)
        out.flush()
    for failure in failures:
        if "verification" in failure:
            text.show_verification(Page(err), failure["verification"])
        text.show_error(Page(err), failure)
