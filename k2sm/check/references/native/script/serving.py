# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010, UP032, UP036
"""Answer requests, in order, until their pipe closes."""

from __future__ import absolute_import

import gc
import os
import re
import shutil
import sys
import threading

from . import building, kerases, loading, network, stalling, wire
from .running import LoadedModel
from .tracing import Traceable

if sys.version_info[0] == 2:
    import Queue as queue
else:
    import queue

# What TensorFlow says of an op that it cannot compute on a CPU, whatever the batch.
_NO_KERNEL = re.compile(
    r"NHWC|NCHW|NDHWC|No OpKernel|No registered '\w+' OpKernel|grouped convolutions|could not find reg"
)
_PADDING = re.compile(
    r" using config=\{.*\}(?=\. Exception)|((Call a|A)rguments received|Full object config|Please ensure you).*"
)


def serve(requests, replies):
    inbox = queue.Queue()
    listener = threading.Thread(target=_listen, args=(requests, inbox))
    listener.daemon = True
    listener.start()
    wire.write(replies, wire.GREETING)
    gc.disable()  # importing makes a million objects, and no garbage
    kerases.import_tensorflow()
    sys.setrecursionlimit(10000)  # Keras walks a model's layers recursively
    server = Server()
    while True:
        request = inbox.get()
        try:
            reply = {"result": getattr(server, request.pop("do"))(**request)}
        except (Exception, SystemExit) as error:
            reply = failure(error)
        wire.send(replies, reply)


def _listen(requests, inbox):
    """In a thread of its own, so that a closed pipe ends the process even while Keras is busy."""
    scratch = None
    try:
        while True:
            request = wire.receive(requests)
            scratch = request.pop("scratch", scratch)
            inbox.put(request)
    finally:
        if scratch:  # the copy of the model, which a parent that was killed could not remove
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def failure(error):
    try:
        text = "{}".format(error)
    except UnicodeError:
        text = repr(error)
    text = text.decode("utf-8", "replace") if isinstance(text, bytes) else text
    lines = [line.strip() for line in re.sub("\x1b\\[\\d*m", "", text).splitlines() if line.strip()]
    no_kernel = [line for line in lines if _NO_KERNEL.search(line)][-1:]
    # Keras and TensorFlow put a stack trace before the cause, and the call's arguments after it.
    start = max([number + 2 for number, line in enumerate(lines) if line.startswith('File "')] or [0])
    cause = _PADDING.sub("", " ".join(no_kernel or lines[start:] or lines[-1:]))
    return {
        "error": type(error).__name__,
        "text": cause.strip()[:400],
        "is_final": bool(no_kernel) or isinstance(error, network.Unsupported),
    }


class Server(object):
    """Each method is a request."""

    def __init__(self):
        self.keras = self.model = None

    def use(self, packages, floatx):
        """Import the first of these Kerases that is installed, and describe it."""
        self.model, is_first = None, self.keras is None
        if self.keras:
            self.keras.clear()
        modules = len(sys.modules)
        gc.disable()
        try:
            self.keras = kerases.first_installed(packages, floatx)
        finally:
            if hasattr(gc, "freeze") and (is_first or len(sys.modules) > modules):
                gc.freeze()
            gc.enable()
        return self.keras.description

    def load(
        self,
        folder,
        file,
        architecture,
        builder,
        by_name,
        modules,
        kept,
        provider,
        runs_saved_code,
        inputs,
        cuts,
        stateful,
    ):
        self.model = None
        os.chdir(folder)  # the caller may have moved since this process started
        options = {"by_name": True} if by_name else {}
        if builder:
            with building.only_building(self.keras):
                model = building.made(self.keras, loading.custom_objects(self.keras, modules, kept, provider), builder)
            model = building.with_weights(self.keras, model, builder, file, options)
        else:
            objects = loading.custom_objects(self.keras, modules, kept, provider)
            with stalling.unless_stalled():
                model = loading.load(self.keras, file, architecture, objects, runs_saved_code, options)
        if cuts:
            model = network.cut(self.keras, model, cuts, inputs)
        self.model = LoadedModel(self.keras, model, inputs, stateful)

    def run(self, inputs, replaced):
        return self.model.run(inputs, replaced)

    def layer_outputs(self, inputs, replaced):
        return self.model.layer_outputs(inputs, replaced)

    def trace(self, folder):
        """Write the model as a SavedModel, and describe its inputs and outputs."""
        traceable = Traceable(self.model.model)
        return traceable.inputs, traceable.save(folder, [end["shape"] for end in traceable.inputs])

    def predict(self, inputs):
        """`run`, for inputs in the order of `trace`."""
        return Traceable(self.model.model).predict(inputs)
