import pytest

from k2sm.stack import isolation
from support import python

PROGRAM = """
import gc, os
from k2sm.stack.isolation import run_apart

finalised = []

class Session:
    def __del__(self):
        finalised.append(os.getpid())

def leave_garbage():
    session = Session()
    session.itself = session

os.register_at_fork(before=leave_garbage, after_in_child=lambda: [[] for _ in range(100000)])
print(run_apart(lambda advance: os.getpid() in finalised), gc.isenabled())
gc.disable()
run_apart(lambda advance: None)
print(gc.isenabled())
"""


@pytest.mark.skipif(not isolation.FORKS, reason="elsewhere the child is a new process")
def test_a_forked_child_finalises_none_of_the_callers_garbage():
    """Closing a TensorFlow session there would wait for ever on threads that the child does not have."""
    assert python("-c", PROGRAM).stdout.split() == ["False", "True", "False"]
