"""The table of results says what became of each model, and each remark once."""

import io

from k2sm.report.many import show_results
from k2sm.report.page import Page


def test_results_are_counted_and_remarks_are_not_repeated():
    quick = {"verification": {"keras_gap": {"reason": "--quick was given"}}}
    models = [{"model": f"{name}.h5", "export": name, **quick} for name in "abcd"]
    models += [{"model": "e.h5", "error": {}}, {"model": "f.h5", "export": "f", "verification": None}]
    out = io.StringIO()

    show_results(Page(out), {"models": models, "skipped": [{"file": f"s{n}", "cause": "No."} for n in range(22)]})

    lines = [" ".join(line.split()) for line in out.getvalue().splitlines()]
    assert lines[4:8] == [
        "d.h5 d verified in part",
        "e.h5 - failed",
        "f.h5 f not verified",
        "Not compared with Keras's own loader: a.h5, b.h5, c.h5 and 1 more: --quick was given.",
    ]
    assert lines[-2:] == [
        "Skipped: 2 more, which --json lists.",
        "In all: 4 verified in part, 1 failed, 1 not verified.",
    ]
