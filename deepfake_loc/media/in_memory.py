"""Clips that are given as samples, bytes or a file object. Each becomes a temporary file, decoded like any other."""

import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from deepfake_loc.errors import InputError
from deepfake_loc.media.audio import MAX_AMPLITUDE, check_sample_rate
from deepfake_loc.media.container import MAX_FILE_BYTES

type ClipInput = str | os.PathLike[str] | Buffer | IO[bytes] | ArrayLike

_MAX_CHANNELS = 64
_PCM_TYPES = np.uint8, np.int16, np.int32
_MAX_OVERLOADED_FRACTION = 0.01  # of float samples beyond `MAX_AMPLITUDE`; more means that they have an integer scale
_COPY_BLOCK_BYTES = 2**20


@contextmanager
def open_as_path(clip: ClipInput, sample_rate: int | None = None) -> Iterator[Path]:
    """Yield the path of `clip`, or of a temporary copy that is removed when the `with` block ends.

    `clip` is a path, the bytes of a media file, a binary file object, or samples at `sample_rate` Hz. A seekable file
    object is read from its start, and keeps its position.
    """
    is_file = isinstance(clip, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(clip, "read")
    if is_file and sample_rate is not None:
        raise InputError("sample_rate is only for an array of samples. A media file states its own sample rate.")
    if isinstance(clip, str | os.PathLike):
        yield Path(clip)
        return
    with TemporaryDirectory(prefix="deepfake-loc-") as directory:
        if isinstance(clip, bytes | bytearray | memoryview):
            path = Path(directory, "clip")
            path.write_bytes(clip)
        elif is_file:
            path = _copy_file_object(clip, Path(directory))
        else:
            path = Path(directory, "samples.wav")
            _write_samples(clip, sample_rate, path)
        yield path


def _copy_file_object(file: Any, directory: Path) -> Path:
    """Copy the binary `file` into `directory`, under its own base name if it has one, and return the copy's path."""
    name = getattr(file, "name", None)
    base_name = Path(name).name if isinstance(name, str | os.PathLike) else ""
    path = directory / (base_name if base_name not in ("", "..") and not base_name.startswith("<") else "clip")
    if getattr(file, "closed", False):
        raise InputError(f"The file object for {path.name} is closed.")
    if isinstance(file.read(0), str):
        raise InputError(f'{path.name} is open in text mode. Open it with "rb".')
    position = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    if position is not None:
        file.seek(0)
    with path.open("wb") as copy:
        while copy.tell() <= MAX_FILE_BYTES and (block := file.read(_COPY_BLOCK_BYTES)):  # decoding names the limit
            copy.write(block)
    if position is not None:
        file.seek(position)
    return path


def _write_samples(samples: Any, sample_rate: int | None, path: Path) -> None:
    """Write `samples` at `sample_rate` Hz to `path` as WAV. Raises `InputError` if their meaning is ambiguous.

    They have shape (samples,), or two axes of which the shorter is the channels. Floats have a full scale of 1, and
    integers that of their type.
    """
    from scipy.io import wavfile

    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The samples cannot be converted to a NumPy array: {error}") from error
    if not array.ndim:
        raise InputError(f"A clip is a path, bytes, a file object or an array, not {type(samples).__name__}.")
    if sample_rate is None:
        raise InputError("An array of samples needs its sample_rate, such as sample_rate=16000.")
    check_sample_rate(sample_rate)
    if array.ndim == 2 and array.shape[0] < array.shape[1]:
        array = array.T
    if not array.size or array.ndim > 2 or array[0].size > _MAX_CHANNELS:
        raise InputError(
            f"The samples have shape {np.shape(samples)}. Expected (samples,), (samples, channels) or "
            f"(channels, samples), with 1 to {_MAX_CHANNELS} channels and at least one sample."
        )
    if array.dtype.kind == "f":
        array = array.astype(np.float32, copy=False)
        if (np.isfinite(array) & (np.abs(array) > MAX_AMPLITUDE)).mean() > _MAX_OVERLOADED_FRACTION:
            raise InputError(f"Float samples must have a full scale of 1, but these reach {np.nanmax(abs(array)):g}.")
    elif array.dtype.type not in _PCM_TYPES:
        raise InputError(f"The samples have type {array.dtype}. Expected floats, uint8, int16 or int32.")
    wavfile.write(path, round(sample_rate), array)
