"""Versions, permissions and staging folders, without TensorFlow. These tests run on Windows too."""

import errno
import os
import stat
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from k2sm.errors import K2smError, UsageError
from k2sm.export import publishing, staging
from k2sm.stack import system

KILLED = """
import os, pathlib, sys
from k2sm.export import staging
from k2sm.stack import system
if sys.argv[2] == "elsewhere":
    system.lock_scope = lambda: "elsewhere"
with staging.place_in(pathlib.Path(sys.argv[1])) as staged:
    os._exit(9)
"""
posix_only = pytest.mark.skipif(system.IS_WINDOWS, reason="Windows has access lists instead")


def publish(output, version=None, content="new", is_file=False):
    destination = publishing.Destination(output, is_file, True, version, [])
    destination.require_free()
    with destination.staging() as staged:
        if is_file:
            staged.write_text(f"node {{ name: '{content}' }}")
        else:
            (staged / "assets.extra").mkdir(parents=True)
            (staged / "assets.extra" / "note").write_text(content)
            (staged / "saved_model.pb").write_text(content)
        return destination.publish(staged)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def left_by_a_kill(parent, host):
    assert subprocess.run([sys.executable, "-c", KILLED, str(parent), host]).returncode == 9
    (folder,) = parent.iterdir()
    return folder


def test_a_folder_and_a_file_are_replaced(tmp_path):
    for content in ("old", "new"):
        publish(tmp_path / "export", content=content)
        publish(tmp_path / "graph.pbtxt", content=content, is_file=True)
    assert (tmp_path / "export" / "saved_model.pb").read_text() == "new"
    assert "new" in (tmp_path / "graph.pbtxt").read_text()
    assert names_in(tmp_path) == ["export", "graph.pbtxt"]


def test_racing_conversions_each_get_a_version(tmp_path):
    def publish(number):
        destination = publishing.Destination(tmp_path, False, False, "next", [])
        with destination.staging() as staged:
            assert not staged.parent.name.isdigit()
            staged.mkdir()
            (staged / "saved_model.pb").write_text(str(number))
            return destination.publish(staged)

    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(publish, range(40)))
    assert [(path / "saved_model.pb").read_text() for path in published] == [str(number) for number in range(40)]
    assert sorted(map(int, names_in(tmp_path))) == list(range(1, 41))


@pytest.mark.parametrize("name", ["0001", "+1", "1"])
def test_a_version_is_its_number_however_it_is_spelled(tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(K2smError, match="Version 1 exists"):
        publish(tmp_path, "1")
    assert publish(tmp_path, "next").name == "2"


def test_versions_end_where_serving_stops_reading_them(tmp_path):
    (tmp_path / str(2**63)).mkdir()
    assert publish(tmp_path, "next").name == "1"
    with pytest.raises(UsageError, match="ignores"):
        publish(tmp_path, str(2**63 + 1))
    publish(tmp_path, str(2**63 - 1))
    with pytest.raises(K2smError, match="the last"):
        publish(tmp_path, "next")


@posix_only
def test_replacing_keeps_each_mode_and_new_parts_are_no_wider(tmp_path):
    export, graph = tmp_path / "export", publish(tmp_path / "graph.pbtxt", is_file=True)
    export.mkdir()
    (export / "saved_model.pb").write_text("old")
    for path, mode in ((export, 0o2750), (export / "saved_model.pb", 0o640), (graph, 0o600)):
        path.chmod(mode)

    publish(export)
    publish(graph, is_file=True)

    parts = (export, export / "assets.extra", export / "saved_model.pb", export / "assets.extra" / "note", graph)
    assert list(map(mode_of, parts)) == [0o2750, 0o2750, 0o640, 0o640, 0o600]


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="only root gives files away")
def test_replacing_keeps_the_owner_or_gives_another_group_nothing(tmp_path, monkeypatch):
    export = publish(tmp_path / "export")
    os.chown(export, 1234, 5678)
    export.chmod(0o770)
    status = publish(export).stat()
    assert (status.st_uid, status.st_gid, mode_of(export)) == (1234, 5678, 0o770)

    monkeypatch.setattr(os, "chown", lambda *arguments: None)
    assert mode_of(publish(export)) == 0o700


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's access lists")
def test_replacing_keeps_an_access_list(tmp_path):
    export, anyone = publish(tmp_path / "export"), 2**32 - 1
    entries = ((0x01, 7, anyone), (0x02, 5, 1234), (0x04, 0, anyone), (0x10, 5, anyone), (0x20, 0, anyone))
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(export, "system.posix_acl_access", access_list)
    except OSError:
        pytest.skip("this file system has no access lists")
    assert os.getxattr(publish(export), "system.posix_acl_access") == access_list


def test_what_a_kill_left_on_this_host_goes_at_once(tmp_path):
    left_by_a_kill(tmp_path, "here")
    publish(tmp_path / "export")
    assert names_in(tmp_path) == ["export"]


def test_another_hosts_folder_stays_until_it_has_long_been_silent(tmp_path):
    folder = left_by_a_kill(tmp_path, "elsewhere")  # as a running one looks where locks do not cross hosts
    publish(tmp_path / "export")
    assert folder.exists()
    os.utime(folder, (time.time() - 2 * 86400,) * 2)
    publishing.touch(tmp_path / "export")
    assert names_in(tmp_path) == ["export"]


def test_a_running_conversion_stays_however_old(tmp_path):
    with staging.place_in(tmp_path) as staged:
        os.utime(staged.parent, (1, 1))
        staging.sweep(tmp_path)
        assert staged.parent.exists()


def test_a_disk_without_locks_works_and_loses_nothing(tmp_path, monkeypatch):
    def unsupported(*arguments, **options):
        raise NotImplementedError

    monkeypatch.setattr(filelock.FileLock, "acquire", unsupported)
    with staging.place_in(tmp_path) as staged:
        publish(tmp_path / "export")
        assert staged.parent.exists()
    assert names_in(tmp_path) == ["export"]


def test_the_only_copy_of_an_export_is_never_cleared_away(tmp_path, monkeypatch):
    def rename(source, target):
        if Path(target) == export and not export.exists():
            raise OSError(errno.EIO, "Input/output error")
        real_rename(source, target)

    export, real_rename = publish(system.real_path(tmp_path) / "export", content="old"), os.rename
    with monkeypatch.context() as patched, pytest.raises(OSError):
        patched.setattr(system, "exchange", lambda one, other: False)
        patched.setattr(os, "rename", rename)
        publish(export)

    staging.sweep(tmp_path)
    assert (export / "saved_model.pb").read_text() == "old"
    assert names_in(tmp_path) == ["export"]
