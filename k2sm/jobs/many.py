"""Run a job for each of many models, side by side, so that what goes wrong with one costs only that one."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Dict, Sequence, TypeVar

from k2sm.errors import InternalError, K2smError
from k2sm.jobs.guards import job_on
from k2sm.jobs.isolation import Task, run_in_workers
from k2sm.jobs.tracing import READING_OPTIONS
from k2sm.options import SharedOptions
from k2sm.report.failure import failure_report
from k2sm.source import sniff
from k2sm.stack import capacity

Progress = Callable[[str, int, int], None]  # the present step, models done, models in all
Report = Dict[str, Any]
_Options = TypeVar("_Options", bound=SharedOptions)

_WORKER_BYTES = 3 * 2**29  # two processes, each with a TensorFlow
_COPIES_OF_THE_WEIGHTS = 6


@dataclass
class Item:
    """`job(*arguments, progress)` gives its report. It runs in a worker, in `folder` if that is given."""

    name: str  # in the progress line
    model: Path
    about: Report  # the keys that its report has even after a failure
    job: Callable[..., Report]
    arguments: Sequence[Any]
    reads: Sequence[tuple[Path, SharedOptions]]
    folder: Path | None = None


def run_all(items: Sequence[Item], jobs: int | None, progress: Progress) -> list[Report]:
    """Return the reports in the items' order. The largest start first, so that none is left to run alone."""
    reports: dict[int, Report] = {}
    steps: dict[int, str] = {}  # of the items that are under way

    def show(number: int, step: str) -> None:
        steps[number] = f"{items[number].name}: {step}"
        progress(steps[number], len(reports), len(items))

    def finish(number: int, outcome: Report | K2smError) -> None:
        item = items[number]
        if isinstance(outcome, K2smError):
            outcome.file = outcome.file or str(item.model)
            outcome = failure_report(outcome)
        reports[number] = {**item.about, **outcome}
        steps.pop(number, None)
        progress(next(iter(steps.values()), f"{item.name}: Done"), len(reports), len(items))

    sizes = [sum(size_of(model) for model, _ in item.reads) for item in items]
    tasks = [
        Task(
            _report_of,
            (item,),
            functools.partial(finish, number),
            {"progress": functools.partial(show, number)},
            spoils_worker=any(options.runs_code for _, options in item.reads),
        )
        for number, item in sorted(enumerate(items), key=lambda numbered: -sizes[numbered[0]])
    ]
    progress("Starting", 0, len(items))
    run_in_workers(tasks, jobs or workers_for(sizes))
    return [reports[number] for number in range(len(items))]


def _report_of(item: Item, progress: Callable[[str], None]) -> Report:
    """A refusal leaves the worker fit for the next model. After any other error, its state is unknown."""
    try:
        with job_on(item.model):
            if item.folder:
                os.chdir(item.folder)
            return item.job(*item.arguments, progress)
    except InternalError:
        raise
    except K2smError as error:
        return failure_report(error)


def workers_for(sizes: Sequence[int]) -> int:
    """One for each core, as long as the largest models fit in memory together."""
    needs = [_WORKER_BYTES + _COPIES_OF_THE_WEIGHTS * size for size in sorted(sizes, reverse=True)[: capacity.cores()]]
    memory = capacity.memory_bytes()
    while len(needs) > 1 and sum(needs) > memory:
        needs.pop()
    return len(needs)


def size_of(model: Path) -> int:
    with contextlib.suppress(K2smError, OSError):  # the job will say why
        return sum(file.stat().st_size for file in sniff.files_of(model))
    return 0


def fitted_to(model: Path, options: _Options) -> _Options:
    return replace(options, **{name: getattr(SharedOptions(), name) for name in unfit_options(model)})


def unfit_options(model: Path) -> Sequence[str]:
    """Options for many models at once may say how to read Keras files, which is nothing to a SavedModel among them."""
    with contextlib.suppress(K2smError, OSError):
        if sniff.kind_of(model) == sniff.SAVED_MODEL:
            return READING_OPTIONS
    return ()
