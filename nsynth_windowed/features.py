"""The connector that serves stored samples as float32.

`features.json` names `nsynth_windowed.features.Waveform`, so this path is part of the format.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from nsynth_windowed.schema import Array, to_float32, to_int16, wav_url


class Waveform(tfds.features.FeatureConnector):
    """Audio as float32 in [-1, 1], stored as little-endian bytes of `stored_dtype`."""

    def __init__(
        self, *, shape: Sequence[int | None], sample_rate: int, stored_dtype: str, doc: Any = None
    ) -> None:
        super().__init__(doc=doc)
        self.sample_rate = sample_rate
        self.stored_dtype = stored_dtype
        self._shape = tuple(shape)
        self._open_shape = [-1 if size is None else size for size in shape]

    def get_tensor_info(self) -> Any:
        return tfds.features.TensorInfo(shape=self._shape, dtype=np.float32)

    def get_serialized_info(self) -> Any:
        return tfds.features.TensorInfo(shape=(), dtype=np.object_)

    def to_json_content(self) -> dict[str, Any]:
        return {
            "shape": self._shape,
            "sample_rate": self.sample_rate,
            "stored_dtype": self.stored_dtype,
        }

    def encode_example(self, example_data: Array) -> bytes:
        convert = to_int16 if self.stored_dtype == "int16" else to_float32
        return convert(np.asarray(example_data)).astype(self.stored_dtype).tobytes()

    def decode_example(self, tfexample_data: Any) -> Any:
        return decode_samples(tfexample_data, self.stored_dtype, self._open_shape)

    def decode_example_np(self, example_data: bytes) -> Array:
        stored = np.frombuffer(bytearray(example_data), self.stored_dtype)
        return to_float32(stored).reshape(self._open_shape)

    def repr_html(self, ex: Array) -> str:
        return f'<audio controls src="{wav_url(ex, self.sample_rate)}"></audio>'


def decode_samples(data: Any, stored_dtype: str, shape: Sequence[int]) -> Any:
    """A float32 tensor of this shape, from the stored bytes of one example or of a batch."""
    import tensorflow as tf

    samples = tf.reshape(tf.io.decode_raw(data, stored_dtype), shape)
    if samples.dtype == tf.float32:
        return samples
    # One pass where a cast and a product take two. It scales by min_range / -32768, exactly.
    quantized = tf.bitcast(samples, tf.qint16)
    return tf.raw_ops.Dequantize(input=quantized, min_range=-1.0, max_range=0.5, mode="SCALED")
