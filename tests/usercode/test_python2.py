"""Modules that only Python 2 can parse."""

import json

import pytest

from k2sm.usercode import python2
from k2sm.usercode.reading import parse

SOURCE = '''
import sys
def sizes(width, scale):
\tif width > 0: print "width: %d" % width, {1: 2}[1],  # a comment
        print >> sys.stderr, """two
lines"""; print
        print ("a") + "b"
        try:
            raise ValueError, "no"
        except (KeyError, ValueError), error:
            text = str(error)
        half = [width]
        half[0] /= 2
        return width / 2, width / scale, half[0], text
'''


def run(path):
    names = dict(python2.BUILTINS)
    exec(compile(parse(str(path)), str(path), "exec", dont_inherit=True), names)
    return names


@pytest.mark.parametrize(("first", "half"), [("", 3), ("from __future__ import division", 3.5)])
def test_old_statements_run_and_integers_divide_as_they_did(tmp_path, first, half):
    (tmp_path / "old.py").write_text(first + SOURCE)

    assert run(tmp_path / "old.py")["sizes"](7, 2.0) == (half, 3.5, half, "no")


@pytest.mark.parametrize(("version", "expected"), [("2.7.12", (3, 1)), ("3.6.1", (3.5, None))])
def test_a_notebook_records_its_python(tmp_path, version, expected):
    cells = [{"cell_type": "code", "source": one} for one in ("half = 7 / 2", "no code $", "rest = 7 % 2\nprint half")]
    (tmp_path / "old.ipynb").write_text(
        json.dumps({"cells": cells, "metadata": {"language_info": {"version": version}}})
    )

    names = run(tmp_path / "old.ipynb")

    assert (names["half"], names.get("rest")) == expected


def test_what_no_python_takes_keeps_its_error(tmp_path):
    (tmp_path / "bad.py").write_text("x = 1\nx = = 2\n")

    with pytest.raises(SyntaxError) as failure:
        parse(str(tmp_path / "bad.py"))

    assert failure.value.lineno == 2
