"""Analysis of one passage of a clip: validating its times, and moving its result onto the whole clip's clock."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import list_audio_streams, measure_stream_end, open_media, select_video_stream
from deepfake_loc.timeline import OUTSIDE_PASSAGE_REASON, VIDEO_FRAME_RATE, Analysis, Curve, Gap, Passage, Segment

MIN_PASSAGE_SECONDS = 1.0

# A short fake is found by contrast with the speech around it, so a shorter passage is run with its surroundings.
_MIN_INPUT_SECONDS = 5.0
_MIN_OVERLAP_SECONDS = 0.15  # of a segment with the passage; less may be only the error of its boundary
_TIME_DIGITS = 3
_FRAME_TOLERANCE = 1e-6  # in frames, so that rounding error at a frame boundary adds no frame


def check_passage_times(start: float | None, end: float | None) -> None:
    """Raise `InputError` unless `start` and `end`, in seconds or None, can delimit a passage of some clip."""
    for name, seconds in ("start", start), ("end", end):
        if seconds is not None and not 0 <= seconds < math.inf:
            raise InputError(f"The passage's {name} must be a finite number of seconds from 0, not {seconds}.")
    if end is not None and round(end - (start or 0), _TIME_DIGITS) < MIN_PASSAGE_SECONDS:
        raise InputError(
            f"The passage's end ({end:g} s) must be at least {MIN_PASSAGE_SECONDS:g} s "
            f"after its start ({start or 0:g} s)."
        )


def resolve_passage(start: float | None, end: float | None, clip_name: str, clip_seconds: float) -> Passage:
    """Return the passage from `start` to `end` seconds, widened to whole video frames and cut off at `clip_seconds`.

    None is the clip's own start or end. Raises `InputError`, naming `clip_name`, if too little of the clip remains.
    """
    check_passage_times(start, end)
    start, end = start or 0, clip_seconds if end is None else end
    if round(clip_seconds - start, _TIME_DIGITS) < MIN_PASSAGE_SECONDS:
        raise InputError(
            f"{clip_name} lasts {clip_seconds:.2f} s, so a passage of at least {MIN_PASSAGE_SECONDS:g} s "
            f"cannot start at {start:g} s."
        )
    return _align_to_frames(start, end, clip_seconds)


def add_context(passage: Passage, clip_seconds: float) -> Passage:
    """Return the models' input range for `passage`: at least `_MIN_INPUT_SECONDS`, as far as `clip_seconds` allow."""
    if passage.end - passage.start >= _MIN_INPUT_SECONDS:
        return passage
    start = max(0, min((passage.start + passage.end - _MIN_INPUT_SECONDS) / 2, clip_seconds - _MIN_INPUT_SECONDS))
    return _align_to_frames(start, start + _MIN_INPUT_SECONDS, clip_seconds)


def _align_to_frames(start: float, end: float, clip_seconds: float) -> Passage:
    start_frame = math.floor(start * VIDEO_FRAME_RATE + _FRAME_TOLERANCE)
    end_frame = math.ceil(min(end, clip_seconds) * VIDEO_FRAME_RATE - _FRAME_TOLERANCE)
    return Passage(start_frame / VIDEO_FRAME_RATE, min(end_frame / VIDEO_FRAME_RATE, clip_seconds))


def crop_segments(segments: Iterable[Segment], bounds: Passage) -> list[Segment]:
    """Return `segments` cut off at `bounds`, without those that only touch them."""
    cropped = []
    for segment in segments:
        start, end = max(segment.start, bounds.start), min(segment.end, bounds.end)
        if end - start >= min(_MIN_OVERLAP_SECONDS, segment.end - segment.start):
            cropped.append(replace(segment, start=start, end=end))
    return cropped


def measure_clip_ends(path: Path) -> tuple[float, float]:
    """Return the seconds at which the longest audio stream and the video of `path` end, or 0 for a missing one."""
    with open_media(path) as container:
        audio_indices = [stream.index for stream in list_audio_streams(container)]
        video_stream = select_video_stream(container)
        video_end = measure_stream_end(container, video_stream) if video_stream else 0
    audio_end = 0.0
    for index in audio_indices:
        with open_media(path) as container:
            audio_end = max(audio_end, measure_stream_end(container, container.streams[index]))
    return round(audio_end, 6), round(video_end * VIDEO_FRAME_RATE) / VIDEO_FRAME_RATE


def shift_to_clip_clock(analysis: Analysis, offset_seconds: float, passage: Passage) -> Analysis:
    """Return `analysis`, whose times count from `offset_seconds`, with the times of the whole clip.

    `analysis.media` must already describe the whole clip. Everything outside `passage` becomes unexamined.
    """
    duration = analysis.media.duration

    def shift_span[Span: (Segment, Gap)](span: Span) -> Span:
        start, end = (round(time + offset_seconds, _TIME_DIGITS) for time in (span.start, span.end))
        return replace(span, start=max(start, passage.start), end=min(end, passage.end))

    def shift_curve(curve: Curve) -> Curve:
        shifted = replace(curve, start=curve.start + offset_seconds).between(passage.start, passage.end)
        return replace(shifted, start=round(shifted.start, _TIME_DIGITS))

    def shift_curves[Key](curves: dict[Key, Curve]) -> dict[Key, Curve]:
        return {key: shift_curve(curve) for key, curve in curves.items()}

    def pad_scores(curve: Curve) -> Curve:
        """A result's JSON has no start time for scores, so they cover the whole clip."""
        values = np.full(math.ceil(duration * curve.rate - _FRAME_TOLERANCE), np.nan, curve.values.dtype)
        inside = Curve(curve.rate, values).between(passage.start, passage.end).values[: len(curve.values)]
        inside[:] = curve.values[: len(inside)]
        return Curve(curve.rate, values)

    gaps = []
    for track in "audio", "visual":
        gaps += [
            Gap(0.0, passage.start, track, OUTSIDE_PASSAGE_REASON),
            *(shift_span(gap) for gap in analysis.unexamined if gap.track == track),
            Gap(passage.end, duration, track, OUTSIDE_PASSAGE_REASON),
        ]
    note = (
        f"A passage was chosen: only {passage.start:.2f} to {passage.end:.2f} s of {duration:.2f} s was examined. "
        "The error rates are for one passage. False alarms are more likely if it was chosen for its scores, or if "
        "several were tried."
    )
    return replace(
        analysis,
        passage=passage,
        segments=list(map(shift_span, analysis.segments)),
        proposals=list(map(shift_span, analysis.proposals)),
        scores={track: curve and pad_scores(shift_curve(curve)) for track, curve in analysis.scores.items()},
        unexamined=[gap for gap in gaps if gap.end > gap.start],
        notes=[note, *analysis.notes],
        curves=shift_curves(analysis.curves),
        maps=shift_curves(analysis.maps),
        faces=shift_curves(analysis.faces),
    )
