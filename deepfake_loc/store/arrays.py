"""A clip's curves on disk, which can be read by range while they are still being written."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from deepfake_loc.files import write_atomically
from deepfake_loc.store.filesystem import remove_when_unused, retry_while_in_use
from deepfake_loc.timeline import Curve

_HEADER_BYTES = 256
_NAME_PATTERN = re.compile(r"\w[\w.]*", re.ASCII)


class ArrayStore:
    """A directory with one file per curve: a JSON header of fixed size, then the frames in time order.

    A curve's name is `group.name`, such as `curves.t3tracer.frame`.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def read(self, name: str) -> Curve | None:
        """Return the complete frames of curve `name`, memory-mapped, or None if it has none."""
        if not _NAME_PATTERN.fullmatch(name):
            return None
        with suppress(FileNotFoundError), (self._directory / name).open("rb") as file:
            header = json.loads(file.read(_HEADER_BYTES))
            dtype, frame_shape = np.dtype(header["dtype"]), header["shape"]
            data_bytes = file.seek(0, os.SEEK_END) - _HEADER_BYTES
            frame_count = data_bytes // (dtype.itemsize * math.prod(frame_shape))
            if frame_count:
                frames = np.memmap(file, dtype, "r", _HEADER_BYTES, (frame_count, *frame_shape))
                return Curve(header["rate"], np.moveaxis(frames, 0, -1), header["start"])
        return None

    def read_all(self) -> dict[str, Curve]:
        """Return every curve, memory-mapped, by name."""
        names = sorted(path.name for path in self._directory.glob("*"))
        return {name: curve for name in names if (curve := self.read(name))}

    @retry_while_in_use
    def write(self, name: str, curve: Curve) -> None:
        """Create or atomically replace the curve `name`."""
        with write_atomically(self._directory / name) as temporary_path:
            temporary_path.write_bytes(_encode_curve(curve))

    def append(self, name: str, chunk: Curve) -> None:
        """Extend the curve `name` by `chunk`. A gap before `chunk` is filled with NaN; stored frames are kept."""
        stored = self.read(name)
        if stored is None:
            self.write(name, chunk)
            return
        dtype, frame_shape = stored.values.dtype, stored.values.shape[:-1]
        gap_frames = round((chunk.start - stored.end) * stored.rate)
        overlap_frames = max(0, -gap_frames)
        with (self._directory / name).open("ab") as file:
            if gap_frames > 0:
                file.write(_encode_frames(np.full((*frame_shape, gap_frames), np.nan, dtype)))
            file.write(_encode_frames(chunk.values[..., overlap_frames:].astype(dtype)))

    def clear_group(self, group: str) -> None:
        """Remove every curve whose name starts with `group` and a dot."""
        for path in self._directory.glob(f"{group}.*"):
            remove_when_unused(path)

    @contextmanager
    def replace_groups(self, groups: Mapping[str, Mapping[str, Curve]]) -> Iterator[None]:
        """Make `groups[group][name]` the only curves of each group, if the `with` block ends without an error.

        The curves go to temporary files before the block runs, so a full disk replaces none of the stored ones.
        """
        curves = {f"{group}.{name}": curve for group, members in groups.items() for name, curve in members.items()}
        with ExitStack() as pending_writes:
            for name, curve in curves.items():
                temporary_path = pending_writes.enter_context(write_atomically(self._directory / name))
                temporary_path.write_bytes(_encode_curve(curve))
            yield
        for group in groups:
            for path in self._directory.glob(f"{group}.*"):
                if path.name not in curves:
                    remove_when_unused(path)


def _encode_curve(curve: Curve) -> bytes:
    """Return the content of a curve's file: the padded header, then the frames."""
    header = {
        "rate": float(curve.rate),
        "start": float(curve.start),
        "dtype": curve.values.dtype.str,
        "shape": curve.values.shape[:-1],
    }
    return json.dumps(header).encode().ljust(_HEADER_BYTES) + _encode_frames(curve.values)


def _encode_frames(values: np.ndarray) -> bytes:
    """Serialize `values` (..., frames) with time as the outermost axis."""
    return np.moveaxis(values, -1, 0).tobytes()


def max_pool_range(curve: Curve, start: float, end: float, columns: int) -> Curve:
    """Max-pool `curve` between `start` and `end` seconds to about `columns` frames or fewer, ignoring NaN.

    The pool size is a power of two, and pools are aligned to the curve's first frame, so adjacent ranges agree.
    """
    selection = curve.between(start, end)
    frame_count = selection.values.shape[-1]
    pool_size = 2 ** math.ceil(math.log2(max(1, frame_count / columns)))
    offset = round((selection.start - curve.start) * curve.rate)
    first_frame = offset - offset % pool_size
    end_frame = math.ceil((offset + frame_count) / pool_size) * pool_size
    values = np.asarray(curve.values[..., first_frame:end_frame])
    if pool_size > 1:  # `reduceat` is shorter, but takes twenty times as long on a spectrogram
        divisible, remainder = np.split(values, [values.shape[-1] // pool_size * pool_size], axis=-1)
        pools = [divisible.reshape(*divisible.shape[:-1], -1, pool_size), remainder[..., None, :]]
        values = np.concatenate([np.fmax.reduce(pool, axis=-1) for pool in pools if pool.size], axis=-1)
    return Curve(curve.rate / pool_size, values, curve.start + first_frame / curve.rate)
