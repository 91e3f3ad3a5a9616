"""Calls of Python from a `tf.data` pipeline, such that Python can exit while that reads ahead.

An iterator's destructor waits for its calls, and a call that is under way when Python exits never
ends. So at exit, a gate in the graph is shut, and the calls that have passed it are awaited. The
gate is a file in TensorFlow's memory: a variable would be copied when a dataset is distributed,
and would keep its iterators from being checkpointed.
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from nsynth_windowed.threads import stop_for_exit

_GATE_FILE = "ram://nsynth_windowed/exiting"
# Once no call has been seen for this long, none is still on its way from the gate.
_QUIET_SECONDS = 0.05

_calling_threads: set[int] = set()


def call_python(
    function: Callable[..., Sequence[Any]], arguments: Sequence[Any], dtypes: Sequence[Any]
) -> list[Any]:
    """As a stateless `tf.numpy_function`, from arrays to arrays. The first is a varying scalar."""

    def call(*arrays: Any) -> list[Any]:
        _calling_threads.add(threading.get_ident())
        try:
            return [True, *function(*arrays)]
        except SystemExit:  # TensorFlow would log an exception.
            return [False, *(np.empty(0, tf.as_dtype(dtype).as_numpy_dtype) for dtype in dtypes)]

    # An empty text that depends on an argument, so that the look is not folded into a constant.
    nothing = tf.strings.substr(tf.as_string(arguments[0]), 0, 0)
    with _failing_unless(tf.equal(tf.size(tf.io.matching_files(_GATE_FILE + nothing)), 0)):
        is_done, *results = tf.numpy_function(call, arguments, [tf.bool, *dtypes], stateful=False)
    with _failing_unless(tf.ensure_shape(is_done, [])):
        return tf.identity_n(results)


def _failing_unless(condition: Any) -> Any:
    return tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=["Python exits."])])


@atexit.register
def _await_calls() -> None:
    if not _calling_threads:
        return
    with tf.io.gfile.GFile(_GATE_FILE, "w") as gate:
        gate.write("")
    stop_for_exit()
    last_seen = time.monotonic()
    while time.monotonic() < last_seen + _QUIET_SECONDS:
        time.sleep(0.001)
        frames = sys._current_frames()
        if any(_is_called_by_tensorflow(frames[id_]) for id_ in _calling_threads & set(frames)):
            last_seen = time.monotonic()


def _is_called_by_tensorflow(frame: FrameType) -> bool:
    """Whether a thread is in a call. TensorFlow's own Python runs before and after ours."""
    while frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_qualname == "FuncRegistry.__call__"
