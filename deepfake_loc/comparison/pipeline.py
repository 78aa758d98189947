"""`compare`: decode two files, compare their audio and their video, and combine the results."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

from deepfake_loc.analysis.compare import Change, Comparison, ComparisonVerdict, Difference, Piece
from deepfake_loc.comparison.audio import compare_audio
from deepfake_loc.comparison.buffers import AudioBuffer, VideoBuffer
from deepfake_loc.comparison.edits import TrackComparison, merge_differences
from deepfake_loc.comparison.video import compare_video
from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.container import MediaInfo, probe_media
from deepfake_loc.media.video import stream_video
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Gap, Media

_MAX_SHORT_SIDE_PIXELS = 360
_MIN_TRACK_SECONDS = 0.5
_SILENCE_AMPLITUDE = 1e-3  # -60 dBFS
_VIDEO_MARGIN_SECONDS = 10  # of the reference's video that is stored around each matched piece of audio
_MIN_TRIM_SECONDS = 0.15
_MIN_SPEED_CHANGE = 0.005
_NOTES = [
    "The comparison shows how the clips differ. It cannot tell which came first, or whether the original is genuine.",
    "An excerpt can mislead without any edit: check what the original says before and after it.",
]

ProgressCallback = Callable[[float], None]


@dataclass(frozen=True)
class _Clip:
    """One of the two files, with its header and its decoded audio."""

    path: Path
    header: MediaInfo
    audio: AudioBuffer

    @property
    def is_audible(self) -> bool:
        return self.audio.peak_amplitude > _SILENCE_AMPLITUDE


def compare(
    suspect: str | Path, original: str | Path, on_progress: Callable[[float], object] | None = None
) -> Comparison:
    """Align the clip at `suspect` with the recording at `original`, and return how they differ.

    `on_progress` receives the completed fraction, from 0 to 1, and may raise to cancel. Raises InputError if either
    file cannot be decoded.
    """

    def create_stage(start: float, end: float) -> ProgressCallback:
        def report_progress(fraction: float) -> None:
            if on_progress:
                on_progress(start + min(fraction, 1) * (end - start))

        return report_progress

    query_path, reference_path = Path(suspect), Path(original)
    query_header, reference_header = probe_media(query_path), probe_media(reference_path)
    both_have_video = query_header.has_video and reference_header.has_video
    audio_end = 0.2 if both_have_video else 1.0  # the progress once the audio is compared
    with ExitStack() as stack:

        def decode_audio(path: Path, header: MediaInfo, start: float, end: float) -> _Clip:
            blocks = _iterate_with_progress(stream_audio(path), 1, header, create_stage(start, end))
            return _Clip(path, header, AudioBuffer(blocks, stack.enter_context(TemporaryFile())))

        def decode_video(clip: _Clip, start: float, end: float, should_store: Callable[[float], bool]) -> VideoBuffer:
            stage = create_stage(start, end) if both_have_video else create_stage(1, 1)
            frames = stream_video(clip.path, _MAX_SHORT_SIDE_PIXELS)
            frames = _iterate_with_progress(frames, VIDEO_FRAME_RATE, clip.header, stage)
            # A video with nothing to be compared with is decoded only if no audio gives the clip's duration.
            is_needed = both_have_video or not clip.audio.sample_count
            return VideoBuffer(frames if is_needed else (), stack.enter_context(TemporaryFile()), should_store)

        query = decode_audio(query_path, query_header, 0, 0.2 * audio_end)
        reference = decode_audio(reference_path, reference_header, 0.2 * audio_end, 0.4 * audio_end)
        audio_skip_reason = _find_skip_reason("audio", "suspect", query.is_audible, query.audio.duration)
        audio_skip_reason = audio_skip_reason or _find_skip_reason(
            "audio", "original", reference.is_audible, reference.audio.duration
        )
        audio_result = TrackComparison()
        if not audio_skip_reason:
            audio_result = compare_audio(query.audio, reference.audio, create_stage(0.4 * audio_end, audio_end))

        should_store = _create_reference_filter(audio_result.pieces, query_header.duration or query.audio.duration)
        query_video = decode_video(query, 0.2, 0.3, lambda _: True)
        reference_video = decode_video(reference, 0.3, 0.4, should_store)
        video_skip_reason = _find_video_skip_reason(query, reference, query_video, reference_video)
        video_result = TrackComparison()
        if not video_skip_reason:
            video_result = compare_video(query_video, reference_video, audio_result, create_stage(0.4, 1))

    query_media, reference_media = _describe_media(query, query_video), _describe_media(reference, reference_video)
    if video_result.pieces and not (audio_result.pieces or audio_skip_reason):
        audio_result = TrackComparison(differences=[_create_dubbing_edit(query_media.duration, video_result.pieces)])
    if audio_result.pieces and not (video_result.pieces or video_skip_reason):
        video_skip_reason = "The audio is the original's, but the video could not be matched with the original's."
    skipped = []
    if audio_skip_reason:
        skipped.append(Gap(0.0, query_media.duration, "audio", audio_skip_reason))
    if video_skip_reason and (query_media.has_video or reference_media.has_video):
        skipped.append(Gap(0.0, query_media.duration, "visual", video_skip_reason))

    segments = merge_differences(audio_result.differences, video_result.differences)
    pieces = audio_result.pieces + video_result.pieces
    verdict, reason = _decide_verdict(query, audio_result, video_result, audio_skip_reason, video_skip_reason)
    changes = []
    if pieces:
        if query_media.sha256 != reference_media.sha256:
            changes += _describe_timing_changes(reference_media.duration, audio_result, video_result)
            changes += _describe_rescaling(query_path, reference_path) if video_result.pieces else []
        changes += audio_result.changes + video_result.changes
    truncated_names = [media.name for media in (query_media, reference_media) if media.truncated]
    create_stage(0, 1)(1)
    return Comparison(
        media=query_media,
        original=reference_media,
        verdict=verdict,
        reason=reason,
        segments=segments,
        pieces=pieces,
        changes=[replace(change, value=change.value and round(float(change.value), 3)) for change in changes],
        uncompared=skipped + audio_result.uncompared + video_result.uncompared,
        notes=_NOTES + [f"{name} holds less than its header says." for name in truncated_names],
    )


def _iterate_with_progress[T](
    items: Iterable[T], items_per_second: float, header: MediaInfo, on_progress: ProgressCallback
) -> Iterator[T]:
    """Yield `items`, reporting to `on_progress` the fraction of `header.duration` that they have covered."""
    for index, item in enumerate(items):
        on_progress(index / items_per_second / (header.duration or math.inf))
        yield item


def _find_skip_reason(track_name: str, clip_name: str, is_present: bool, seconds: float) -> str:
    """Return why a track cannot be compared, if it is absent or lasts too few `seconds`, and otherwise ""."""
    if not is_present:
        return f"The {clip_name} has no {track_name}."
    if seconds < _MIN_TRACK_SECONDS:
        return f"The {clip_name} has less than {_MIN_TRACK_SECONDS} s of {track_name}."
    return ""


def _find_video_skip_reason(
    query: _Clip, reference: _Clip, query_video: VideoBuffer, reference_video: VideoBuffer
) -> str:
    """Return why the videos of `query` and `reference` cannot be compared, or "" if they can."""
    were_decoded = query.header.has_video and reference.header.has_video
    for name, clip, video in (("suspect", query, query_video), ("original", reference, reference_video)):
        if reason := _find_skip_reason(
            "video", name, clip.header.has_video, video.duration if were_decoded else math.inf
        ):
            return reason
    return "" if reference_video.stored_indices else "The original has no video where its audio matches."


def _create_reference_filter(audio_pieces: list[Piece], query_duration: float) -> Callable[[float], bool]:
    """Return a predicate for whether a time of the reference may appear in the query, judging by `audio_pieces`."""
    unmatched_seconds = max(0, query_duration - sum(piece.end - piece.start for piece in audio_pieces))
    margin = _VIDEO_MARGIN_SECONDS + 2 * unmatched_seconds

    def is_near_a_piece(time: float) -> bool:
        return any(piece.original_start - margin <= time <= piece.original_end + margin for piece in audio_pieces)

    return is_near_a_piece if audio_pieces else lambda _: True


def _describe_media(clip: _Clip, video: VideoBuffer) -> Media:
    """Return the stored description of `clip`, whose decoded video is `video`. Raise InputError if it is empty."""
    duration = max(clip.audio.duration, video.duration)
    if not duration:
        raise InputError(f"{clip.path.name} holds no audio or video that can be decoded.")
    is_fully_decoded = bool(video.frame_count or not clip.header.has_video)
    is_truncated = is_fully_decoded and clip.header.is_truncated_at(duration)
    has_audio = clip.audio.sample_count > 0
    sha256 = compute_sha256(clip.path)
    return Media(clip.path.name, sha256, round(duration, 3), has_audio, clip.header.has_video, is_truncated)


def _decide_verdict(
    query: _Clip,
    audio_result: TrackComparison,
    video_result: TrackComparison,
    audio_skip_reason: str,
    video_skip_reason: str,
) -> tuple[ComparisonVerdict, str]:
    """Return the verdict on both tracks' results and, if it is inconclusive, the reason.

    A skip reason is "" for a track that was compared. Without edits, an unverified track of `query` is inconclusive.
    """
    if not (audio_result.pieces or video_result.pieces):
        if audio_skip_reason and video_skip_reason:
            return "inconclusive", f"{audio_skip_reason} {video_skip_reason}"
        return "unrelated", ""
    if audio_result.differences or video_result.differences:
        return "differences_found", ""
    reasons = []
    if audio_skip_reason and query.is_audible:
        reasons.append(audio_skip_reason)
    if video_skip_reason and query.header.has_video:
        reasons.append(video_skip_reason)
    reasons += [gap.reason for gap in audio_result.uncompared]
    return ("inconclusive", " ".join(reasons)) if reasons else ("no_differences_found", "")


def _create_dubbing_edit(query_duration: float, video_pieces: list[Piece]) -> Difference:
    """Return a replacement of all the query's audio, against the span of the reference that `video_pieces` cover."""
    return Difference(
        start=0.0,
        end=query_duration,
        score=1.0,
        note="The video is the original's, but none of the original's audio can be found.",
        kind="replaced",
        original_start=min(piece.original_start for piece in video_pieces),
        original_end=max(piece.original_end for piece in video_pieces),
    )


def _describe_timing_changes(
    reference_duration: float, audio_result: TrackComparison, video_result: TrackComparison
) -> list[Change]:
    """Return the re-encoding, trimming and speed change between two distinct files, from the audio if it matched."""
    primary = audio_result if audio_result.pieces else video_result
    track = "both" if audio_result.pieces and video_result.pieces else primary.pieces[0].track
    changes = [Change("reencoded", track, "The files are not the same: one was encoded or saved again.")]
    spans: list[Piece | Difference] = [*primary.pieces, *primary.differences]
    head_seconds = min(span.original_start for span in spans)
    tail_seconds = reference_duration - max(span.original_end for span in spans)
    for kind, position, seconds in ("trimmed_start", "first", head_seconds), ("trimmed_end", "last", tail_seconds):
        if seconds >= _MIN_TRIM_SECONDS:
            changes.append(
                Change(kind, track, f"The {position} {seconds:.1f} s of the original are left out.", seconds)
            )
    if abs(primary.speed - 1) > _MIN_SPEED_CHANGE:
        description = f"It plays at {primary.speed:.2f} times the original's speed."
        changes.append(Change("speed", track, description, primary.speed))
    return changes


def _describe_rescaling(query_path: Path, reference_path: Path) -> list[Change]:
    """Return a "rescaled" change if the two videos' upright frame sizes differ, and otherwise nothing."""
    query_size, reference_size = _format_frame_size(query_path), _format_frame_size(reference_path)
    if query_size == reference_size:
        return []
    return [Change("rescaled", "visual", f"Its frames are {query_size} pixels; the original's are {reference_size}.")]


def _format_frame_size(path: Path) -> str:
    """Return "WIDTH x HEIGHT" of the video at `path` as a player shows it: upright and with square pixels."""
    first_frame = next(frame for frame in stream_video(path, sys.maxsize) if frame is not None)
    height, width = first_frame.shape[:2]
    return f"{width} x {height}"
