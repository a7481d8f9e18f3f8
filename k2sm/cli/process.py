"""The command's own process: its streams, its environment and its end."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import shutil
import sys
import threading
import traceback
from typing import IO, NoReturn

from k2sm.errors import K2smError
from k2sm.report.failure import failure_report
from k2sm.stack import signals, tensorflow_api


def main() -> NoReturn:
    gc.set_threshold(0)  # no collections; h5py 2 undoes gc.disable() whenever it closes a file
    tensorflow_api.OWN_PROCESS.set()
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    # oneDNN has kernels that a plain CPU build lacks, and rounds differently from one CPU to the next.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    out, err = _own_streams()
    reporting = threading.Event()

    def last_words(code: int) -> None:
        """Bypasses the streams' buffers, which the interrupted code may be using."""
        report = failure_report(K2smError("Stopped by a signal; there is no partial export."))
        report["error"]["exit_code"] = code
        if "--json" in sys.argv and not reporting.is_set():
            os.write(out.fileno(), f"{json.dumps({'ok': False, **report}, indent=2)}\n".encode())
        after_progress = "\n" if err.isatty() else ""
        os.write(err.fileno(), f"{after_progress}Error: {report['error']['cause']}\n".encode())

    code = K2smError.exit_code  # Python's own for a crash is 1, which says that the numbers differ
    try:
        signals.stop_on_signals(last_words)
        from k2sm.cli.running import run  # only now, so that a signal is heeded during these imports too

        with signals.own_temporary_folder():
            code = run(sys.argv[1:], out, err, own_process=True, before_report=reporting.set)
    except BaseException:
        traceback.print_exc(file=err)
    finally:
        for stream in filter(None, (err, sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        signals.leave(code)


def _own_streams() -> tuple[IO[str], IO[str]]:
    """Copies of standard output and error, for the report alone. What they cannot encode is spelled out."""
    # A closed descriptor is filled, or the next file opened would get its number and all that is printed.
    for number, access in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, access), True)
    if os.isatty(1):  # rich would ask this descriptor once it is diverted
        os.environ["COLUMNS"] = str(shutil.get_terminal_size().columns)
    out, err = (
        open(os.dup(number), "w", encoding=getattr(stream, "encoding", None), errors="backslashreplace")  # noqa: SIM115
        for number, stream in ((1, sys.stdout), (2, sys.stderr))
    )
    return out, err
