"""Public mode's limit on a clip's duration. Workers enforce it, because the server opens no media file."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import av

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import open_media
from deepfake_loc.store import Clip, Store


def check_duration_limit(store: Store, clip: Clip, path: Path) -> None:
    """Raise InputError if the media at `path` exceeds the limit of `clip`. Only clips added in public mode have one."""
    max_seconds = store.get_results(clip).get("limits", {}).get("seconds")
    if max_seconds and _exceeds_duration(path, max_seconds):
        raise InputError(
            f"{path.name} is longer than this server's limit of {max_seconds / 60:g} minutes. "
            "Trim it, or run deepfake-loc on your own computer."
        )


def _exceeds_duration(path: Path, max_seconds: float) -> bool:
    """Return whether a stream of the file lasts longer than `max_seconds`, adding up across timestamp resets.

    It reads the packets, because a header may omit or understate the duration.
    """
    with open_media(path) as container, suppress(av.FFmpegError, OSError, LookupError):
        start_seconds = (container.start_time or 0) / av.time_base
        last_dts_seconds: dict[int, float] = {}  # by stream index
        elapsed_seconds: dict[int, float] = defaultdict(float)
        for packet in container.demux():
            stream, time_base = packet.stream, packet.time_base
            if not (stream and time_base and stream.type in ("audio", "video")):
                continue
            if packet.pts is not None and packet.pts * time_base - start_seconds > max_seconds:
                return True
            if packet.dts is not None:  # unlike pts, it decreases only at a reset
                dts_seconds = float(packet.dts * time_base)
                elapsed_seconds[stream.index] += max(0, dts_seconds - last_dts_seconds.get(stream.index, dts_seconds))
                last_dts_seconds[stream.index] = dts_seconds
                if elapsed_seconds[stream.index] > max_seconds:
                    return True
    return False
