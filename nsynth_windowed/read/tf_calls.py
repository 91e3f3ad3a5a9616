"""Calls of Python from a `tf.data` pipeline, such that Python can exit while that reads ahead.

An iterator's destructor waits for its calls, and a call that has begun by the time that Python
exits never ends. So at exit, a gate in the graph is shut, and the calls that have passed it are
awaited. The gate is a file in TensorFlow's memory: a variable would be copied when a dataset is
distributed, and would keep its iterators from being checkpointed.
"""

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from nsynth_windowed.threads import call_before_exit

_GATE_FILE = "ram://nsynth_windowed/exiting"
_FROM_GATE_TO_CALL_SECONDS = 0.05

_was_called = threading.Event()


def call_python(function: Callable[..., Any], arguments: Sequence[Any], dtypes: Any) -> Any:
    """As a stateless `tf.numpy_function`. Its first argument is a scalar that varies."""
    # An empty text that depends on an argument, so that the look is not folded into a constant.
    nothing = tf.strings.substr(tf.as_string(arguments[0]), 0, 0)
    is_open = tf.size(tf.io.matching_files(_GATE_FILE + nothing)) == 0
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_open, data=["Python exits."])]):
        return tf.numpy_function(partial(_call, function), arguments, dtypes, stateful=False)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    _was_called.set()
    return call_before_exit(function, *arguments)


# This runs before the handler of `threads.py`, which was registered earlier and does the awaiting.
@atexit.register
def _shut_gate() -> None:
    if _was_called.is_set():
        tf.io.write_file(_GATE_FILE, "")
        time.sleep(_FROM_GATE_TO_CALL_SECONDS)
