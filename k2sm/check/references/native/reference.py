"""The reference itself: what a judge calls."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
import threading
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Optional, Sequence

import numpy as np

from k2sm import stack
from k2sm.check.references.native.child import Child, KerasFailed
from k2sm.check.references.native.failures import USE_PYTHON, BatchRefused, Unavailable
from k2sm.check.references.native.order import Attempt, Order
from k2sm.check.references.native.staging import GuardedModel, StagedModel
from k2sm.errors import InternalError, K2smError
from k2sm.meaning.gate import require_inert
from k2sm.meaning.plan import Plan
from k2sm.options import SharedOptions

Arrays = Sequence[np.ndarray]
Replaced = Optional[Mapping[str, Arrays]]

_SECONDS_OF_A_NEW_CHILD = 2  # a busy one is worth that long a wait
_USE_WRITER = "Give --python the environment that trained the model, and --custom-objects the code that it needs."


class NativeKeras:
    """Keras's own loader and `predict_on_batch` on one file, in a child process.

        keras = NativeKeras.start(None, resources)  # first of all: the child imports TensorFlow beside us
        keras.load(path, plan, options)  # as soon as there is a plan
        outputs = keras.run(inputs)

    Only `run`, `layer_outputs`, `wait`, `description` and `shared` block. They alone raise `Unavailable`, as the
    future of `submit` does, and once one has, all do. Requests are answered in the order in which they were made.

    Inputs are those of the `Trace`, `inputs + state_inputs`, and outputs are `outputs + state_outputs`: Keras's
    states are set before each batch and read after it. Strings are object arrays of bytes. Results have Keras's
    dtypes, so a half-precision model gives float16. Random layers draw anew in every run.
    """

    def __init__(self, python: str | None) -> None:
        self.name = "keras" if python is None else "python"
        self._python = python
        self._remedy = USE_PYTHON if python is None else _USE_WRITER
        self._child: Child | None = None
        self._files = ExitStack()
        self._worker = ThreadPoolExecutor(1)
        self._last: Future[Any] | None = None
        self._loaded: Future[tuple[str, list[str]]] | None = None
        self._failure: Unavailable | None = None
        self._lock = threading.Lock()  # between closing and replacing the child

    @classmethod
    def start(cls, python: str | os.PathLike[str] | None, resources: ExitStack) -> NativeKeras:
        """Start a child of this interpreter (`name` "keras") or of --python ("python"). It ends with `resources`."""
        keras = cls(None if python is None else os.fspath(python))
        resources.callback(keras._close)
        try:
            keras._child = Child.take(keras._python)
        except Unavailable as failure:
            keras._failure = failure
        return keras

    def load(self, path: Path, plan: Plan, options: SharedOptions) -> None:
        """Have the child load the file that `plan` was made from, with the options that it was made with. Once."""
        assert self._loaded is None, "a NativeKeras loads one file"
        guarded = None
        try:  # in this thread: the guards fork, which hangs in a thread beside one that has a TensorFlow session
            with _as_unavailable(self._remedy):
                guarded = GuardedModel(path, plan.source, self._files)
                if self._python is None:
                    require_inert(plan.source.config, plan.user, options.trust_code)
        except Unavailable as failure:
            self._failure = self._failure or failure
        self._loaded = self._in_turn(self._load, guarded, Order(plan, options))

    def wait(self) -> None:
        """Return once the file is loaded."""
        self._facts()

    @property
    def description(self) -> str:
        """The Keras that loaded the file, such as "tf_keras 2.22.1"."""
        return self._facts()[0]

    @property
    def shared(self) -> list[str]:
        """A sentence for each thing that k2sm did for this Keras, and that agreement therefore does not prove."""
        return self._facts()[1]

    def run(self, inputs: Arrays, replaced: Replaced = None) -> list[np.ndarray]:
        """Keras's outputs for one batch. Raises `BatchRefused` if it fails on these inputs.

        `replaced` maps a layer's path, as in `LayerOutput.layer`, to the arrays that later layers get in place of
        its outputs: all of them, as `layer_outputs` lists them. Its mask passes on, and its own next state stays
        Keras's.
        """
        return self.submit(inputs, replaced).result()

    def submit(self, inputs: Arrays, replaced: Replaced = None) -> Future[list[np.ndarray]]:
        """`run`, without waiting. Leave the arrays alone until the future is done."""
        return self._in_turn(self._compute, "run", inputs, replaced)

    def layer_outputs(self, inputs: Arrays, replaced: Replaced = None) -> dict[str, list[np.ndarray]]:
        """What each layer returns, by its path: "outer/inner" within a nested model, which itself has no entry.

        A layer that is called several times has the outputs of one call after those of another, in the file's order.
        A replaced layer's entry is still what Keras computed for it, from inputs that earlier replacements changed.
        Raises `BatchRefused` as `run` does, and also where Keras's layers cannot be watched.
        """
        outputs: dict[str, list[np.ndarray]] = {}
        for path, array in self._in_turn(self._compute, "layer_outputs", inputs, replaced).result():
            outputs.setdefault(path, []).append(array)
        return outputs

    def ask(self, request: str, **arguments: Any) -> Any:
        """Make any other request of the script. Raises `BatchRefused` where Keras fails."""
        self.wait()
        assert self._child
        try:
            return self._in_turn(functools.partial(self._child.ask, request, **arguments)).result()
        except KerasFailed as error:
            raise BatchRefused(str(error)) from error

    def _facts(self) -> tuple[str, list[str]]:
        assert self._loaded, "call load first"
        return self._loaded.result()

    def _in_turn(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        def unless_failed() -> Any:
            if self._failure:
                raise self._failure
            try:
                return work(*arguments)
            except Unavailable as failure:
                self._failure = self._failure or failure
                raise

        self._last = self._worker.submit(unless_failed)
        return self._last

    def _load(self, guarded: GuardedModel, order: Order) -> tuple[str, list[str]]:
        if self._python is None and order.has_channels_first and not stack.is_reference_stack():
            self._replace_child(one_dnn=True)  # TensorFlow's plain CPU kernels take channels last only
        with _as_unavailable(self._remedy), ExitStack() as cleanup:
            folder = tempfile.mkdtemp(prefix="k2sm-")
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)  # a Keras that failed may hold it open
            staged = StagedModel(guarded, Path(folder))
            failures = []
            for attempt in order.attempt_there(staged) if self._python else order.attempts_here(staged):
                try:
                    return self._try(attempt, order, folder), attempt.shared
                except KerasFailed as error:
                    failures.append(error)
        raise Unavailable(f"{self._keras} cannot load the file: {failures[-1]}.", self._remedy)

    def _try(self, attempt: Attempt, order: Order, scratch: str) -> str:
        assert self._child
        if order.modules or order.trust_code:
            self._child.is_reusable = False
        try:
            self._keras: str = self._child.ask("use", scratch=scratch, **attempt.use)
        except KerasFailed as error:
            raise Unavailable(f"No Keras for this file can be imported: {error}.", self._remedy) from error
        self._child.ask("load", folder=os.getcwd(), runs_saved_code=bool(self._python), **attempt.load)
        return self._keras

    def _replace_child(self, one_dnn: bool) -> None:
        with self._lock:
            if self._failure:
                raise self._failure
            assert self._child
            self._child.release()
            self._child = None
            self._child = Child.take(self._python, one_dnn)

    def _compute(self, action: str, inputs: Arrays, replaced: Replaced) -> Any:
        keras = self.description
        assert self._child
        arrays = {path: [np.asarray(one) for one in given] for path, given in (replaced or {}).items()}
        try:
            return self._child.ask(action, inputs=[np.asarray(one) for one in inputs], replaced=arrays)
        except KerasFailed as error:
            if error.is_final and action == "run" and not replaced:
                raise Unavailable(f"{keras} cannot run the model here: {error}.", self._remedy) from error
            raise BatchRefused(str(error)) from error

    def _close(self) -> None:
        with self._lock:
            self._failure = Unavailable("Keras was stopped.")
        if self._last and self._child and self._child.will_be_kept:
            futures.wait([self._last], _SECONDS_OF_A_NEW_CHILD)
        with self._lock:
            is_idle = self._last is None or self._last.done()
            if self._child and is_idle:
                self._child.release()
            elif self._child:
                self._child.stop()
        self._worker.shutdown()
        self._files.close()


@contextmanager
def _as_unavailable(remedy: str) -> Iterator[None]:
    try:
        yield
    except InternalError:
        raise
    except K2smError as error:
        raise Unavailable(f"The file is not given to Keras's loader. {error.cause}", remedy) from error
    except OSError as error:
        reason = f"The model cannot be copied for Keras's loader: {error}."
        raise Unavailable(reason, "Set TMPDIR to a folder with room for it.") from error
