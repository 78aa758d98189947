"""The preview job: a clip's playable file, waveform, spectrogram and thumbnails, ordered to start playback early."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from typing import NamedTuple

from deepfake_loc.jobs.limits import check_duration_limit
from deepfake_loc.jobs.worker import ProgressCallback
from deepfake_loc.media.container import MEDIA_SUFFIXES, MediaInfo, probe_media
from deepfake_loc.media.non_media import EMPTY, IMAGE, TEXT, NonMedia, identify_non_media
from deepfake_loc.media.playable import is_browser_playable, write_playable
from deepfake_loc.media.previews import stream_audio_previews, stream_thumbnails
from deepfake_loc.media.provenance import read_provenance
from deepfake_loc.media.stills import read_still_image
from deepfake_loc.store import PROJECT_OWNER, Clip, Store
from deepfake_loc.timeline import Curve

# A clip at least _MIN_DURATION_RATIO times as long as an excerpt gets that excerpt of its start before the full copy.
_VIDEO_EXCERPT_SECONDS = (3, 30)
_AUDIO_EXCERPT_SECONDS = (30, 300)
_MIN_DURATION_RATIO = 5
_LARGE_FILE_BYTES = 500 * 10**6  # testing whether a larger file plays as it is takes longer than its first excerpt
_AUDIO_CHUNKS_PER_EXCERPT = 12  # of the waveform and spectrogram, computed between one excerpt and the next


class _Playable(NamedTuple):
    file_name: str  # in the clip's directory; empty while nothing can be played
    duration: float
    is_complete: bool


def preview_clip(store: Store, clip: Clip, on_progress: ProgressCallback) -> None:
    """Compute the previews of `clip`, saving the result "preview" whenever more can be played, and "provenance" last.

    "preview" holds `duration`, `has_audio`, `has_video`, `playable` (a file name in the clip's directory) and `whole`,
    which is false while `playable` is empty or only an excerpt. A still image on the Check page gets only a thumbnail
    and "provenance", and any other file that `record_non_media` recognises gets neither.
    """
    if clip.owner != PROJECT_OWNER and (non_media := record_non_media(store, clip)):
        if non_media == IMAGE:
            _preview_image(store, clip)
        return
    media_info = probe_media(clip.media_path)
    check_duration_limit(store, clip, clip.media_path)
    duration = media_info.duration or 0.0
    audio_chunks = stream_audio_previews(clip.media_path)
    tracks = {"has_audio": bool(media_info.audio_stream_count), "has_video": media_info.has_video}

    def publish_playable(playable: _Playable) -> None:
        document = {"duration": duration, "playable": playable.file_name, "whole": playable.is_complete}
        store.save_result(clip, "preview", tracks | document)

    def report_seconds(seconds: float) -> None:
        on_progress(seconds, duration or None)

    def store_audio_chunks(max_count: int | None = None) -> None:
        for waveform, spectrogram in islice(audio_chunks, max_count):
            clip.arrays.append("preview.waveform", waveform)
            clip.arrays.append("preview.spectrogram", spectrogram)
            report_seconds(0)

    clip.arrays.clear_group("preview")
    for playable in _generate_early_playables(clip, media_info, lambda _: report_seconds(0)):
        duration = playable.duration if playable.is_complete else max(duration, playable.duration)
        publish_playable(playable)
        if playable.is_complete:
            break
        store_audio_chunks(_AUDIO_CHUNKS_PER_EXCERPT)
    store_audio_chunks()
    if not playable.is_complete:
        duration = write_playable(clip.media_path, clip.transcoded_path, on_progress=report_seconds)
        playable = _Playable(clip.transcoded_path.name, duration, is_complete=True)
        publish_playable(playable)
    for thumbnail in stream_thumbnails(clip.directory / playable.file_name, duration):
        clip.arrays.append("preview.thumbnails", thumbnail)
        report_seconds(duration)
    if clip.owner != PROJECT_OWNER:  # tags and names could reveal the answer to a blind annotator
        store.save_result(clip, "provenance", read_clip_provenance(clip))


def record_non_media(store: Store, clip: Clip) -> NonMedia | None:
    """If the file of `clip` is recognisably not media, save what it is as the result "non_media", and return that.

    Text or nothing under a media suffix is a damaged clip instead, which fails with its cause.
    """
    non_media = identify_non_media(clip.media_path)
    if non_media is None or (non_media in (TEXT, EMPTY) and clip.media_path.suffix.lower() in MEDIA_SUFFIXES):
        return None
    store.save_result(clip, "non_media", asdict(non_media))
    return non_media


def _preview_image(store: Store, clip: Clip) -> None:
    """Save the provenance of a `clip` that is a still image and, if it decodes, the image as its only thumbnail."""
    if (image := read_still_image(clip.media_path)) is not None:
        clip.arrays.write("preview.thumbnails", Curve(1, image[..., None]))
    store.save_result(clip, "provenance", read_clip_provenance(clip))


def read_clip_provenance(clip: Clip) -> dict[str, object]:
    """Return the provenance of the clip's file as JSON, under the name that the user gave it."""
    return read_provenance(clip.media_path).to_dict() | {"name": clip.name}


def _generate_early_playables(
    clip: Clip, media_info: MediaInfo, on_progress: Callable[[float], None]
) -> Iterator[_Playable]:
    """Yield at least one playable file that is quick to get, shortest first: excerpts, or the original itself."""
    duration = media_info.duration or 0.0
    excerpt_lengths = [
        seconds
        for seconds in (_VIDEO_EXCERPT_SECONDS if media_info.has_video else _AUDIO_EXCERPT_SECONDS)
        if not duration or duration >= _MIN_DURATION_RATIO * seconds
    ]

    def write_excerpt(max_seconds: int) -> _Playable:
        path = clip.directory / f"opening-{max_seconds}.mp4"
        written_seconds = write_playable(clip.media_path, path, max_seconds, on_progress)
        if written_seconds < max_seconds:  # the clip ended first, so this is its full copy
            return _Playable(path.replace(clip.transcoded_path).name, written_seconds, is_complete=True)
        return _Playable(path.name, written_seconds, is_complete=False)

    early_count = int(clip.size > _LARGE_FILE_BYTES)
    yield from map(write_excerpt, excerpt_lengths[:early_count])
    if is_browser_playable(clip.media_path):
        yield _Playable(clip.media_path.name, duration, is_complete=True)
    elif excerpt_lengths:
        yield from map(write_excerpt, excerpt_lengths[early_count:])
    else:
        yield _Playable("", duration, is_complete=False)
