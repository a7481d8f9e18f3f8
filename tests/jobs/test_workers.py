"""What goes wrong with one model costs only that one, and no worker outlives its parent."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import worker_jobs

from k2sm.jobs import many
from k2sm.options import SharedOptions
from k2sm.stack import capacity
from support import ROOT

GIB = 2**30
HANGING = """
import os, pathlib, signal, sys, worker_jobs
from k2sm import api, cli
from k2sm.jobs import many

def job(path, **options):
    items = [many.Item("", pathlib.Path(path), {}, worker_jobs.hang, (path, in_c), []) for in_c in (False, True, False)]
    many.run_all(items, 2, lambda step, *counts: "hanging" in step and os.write(ready, b"!"))

api.inspect, ready = job, int(sys.argv.pop())
signal.signal(signal.SIGINT, signal.SIG_DFL)
cli.main()
"""


def item(job, *arguments, **options):
    model = Path("model.h5")
    return many.Item("name", model, {"model": "m"}, job, arguments, [(model, SharedOptions(**options))])


def run(*items, jobs=1, progress=lambda *step: None):
    return many.run_all(items, jobs, progress)


def test_a_worker_is_kept_until_code_or_a_bug_may_have_changed_it():
    plain = item(worker_jobs.process)
    coded = item(worker_jobs.process, custom_objects="layers.py")

    first, refused, second, with_code, third, bug, fourth = run(
        plain, item(worker_jobs.refuse), plain, coded, plain, item(worker_jobs.bug), plain
    )

    assert first == second == with_code
    assert len({os.getpid(), first["process"], third["process"], fourth["process"]}) == 4
    assert refused == {"model": "m", "error": {"file": "model.h5", "cause": "No.", "remedy": "", "exit_code": 3}}
    assert "Internal error: ZeroDivisionError" in bug["error"]["cause"]


def test_a_crash_costs_one_model_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    dying = [item(worker_jobs.die, tmp_path, number) for number in (signal.SIGSEGV, signal.SIGKILL)]

    segfault, kill, last = run(*dying, item(worker_jobs.process), jobs=2)

    assert segfault["error"]["cause"] == "The process that ran the job was ended by SIGSEGV."
    assert "SIGKILL" in kill["error"]["cause"]
    assert "--jobs 1" in kill["error"]["remedy"]
    assert "process" in last
    assert not list(tmp_path.iterdir())


def test_an_interrupted_call_stops_its_workers(tmp_path):
    def interrupt(step, done, total):
        if "hanging" in step:
            raise KeyboardInterrupt(int(step.split()[-1]))

    with pytest.raises(KeyboardInterrupt) as raised:
        run(item(worker_jobs.hang, tmp_path, False), progress=interrupt)

    with pytest.raises(ProcessLookupError):
        os.kill(raised.value.args[0], 0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_no_worker_outlives_the_command(tmp_path, send, number):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("elsewhere, a worker follows once its C call returns")
    reading, writing = os.pipe()
    paths = os.pathsep.join(map(str, (ROOT, Path(__file__).parent)))
    process = subprocess.Popen(
        [sys.executable, "-c", HANGING, "inspect", str(tmp_path / "out"), "--debug", str(writing)],
        env={**os.environ, "PYTHONPATH": paths, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        pass_fds=[writing],
        start_new_session=True,
    )
    os.close(writing)
    with open(reading, "rb") as ready:
        assert ready.read(2) == b"!!"

    send(process.pid, number)

    process.communicate(timeout=30)  # under --debug, every worker and guard holds this pipe
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("sizes", "memory", "workers"),
    [([0] * 9, 64, 4), ([0] * 2, 64, 2), ([0] * 9, 4, 2), ([0, 0, GIB, GIB], 14, 1), ([GIB], 1, 1)],
)
def test_workers_fit_the_cores_and_the_memory(monkeypatch, sizes, memory, workers):
    monkeypatch.setattr(capacity, "cores", lambda: 4)
    monkeypatch.setattr(capacity, "memory_bytes", lambda: memory * GIB)
    assert many.workers_for(sizes) == workers


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "memory.max": "1000"}),
        (
            "2:cpu,cpuacct:/docker/1\n1:memory:/docker/1",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, own, files):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(capacity, "_CGROUP", tmp_path)
    monkeypatch.setattr(capacity, "_OWN_CGROUPS", tmp_path / "own")
    assert (capacity.cores(), capacity.memory_bytes()) == (1, 1000)
