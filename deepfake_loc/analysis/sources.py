"""Inference on every audio source of a clip: each stream with speech, and channels that carry different speech."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import batched, groupby, pairwise
from pathlib import Path

import numpy as np

from deepfake_loc.analysis.channels import ChannelComparator, SpeechDetector
from deepfake_loc.analysis.outputs import NO_AUDIO, NO_SPEECH, ClipOutputs
from deepfake_loc.errors import InputError
from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.container import list_audio_streams, open_media, select_audio_stream
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.timeline import Gap

MAX_SOURCES = 16  # that the models run on; each takes as long as a clip of its own
TOO_MANY_SOURCES = f"Only {MAX_SOURCES} audio sources of a clip are examined."

_MAX_TITLE_LENGTH = 100
_SPEECH_SEARCH_BLOCKS = 10  # of about 1 s each, passed to voice activity detection at a time
_STEREO_CHANNEL_NAMES = "left channel", "right channel"


@dataclass(frozen=True)
class AudioSource:
    """A stream's mix or one of its channels, with the models' outputs for it."""

    name: str  # empty for the mix of a clip's only stream
    title: str  # the stream's tag
    selection: MediaSelection
    outputs: ClipOutputs | None = None  # None if the models did not run, for `skip_reason`
    skip_reason: str = ""

    @property
    def is_examined(self) -> bool:
        return bool(self.outputs and self.outputs.get_examined_outputs("audio"))

    def get_unexamined_reason(self) -> str:
        """Return why no audio of this source was examined. It is meaningful only if `is_examined` is false."""
        return self.outputs.get_unexamined_reason("audio") if self.outputs else self.skip_reason


class SourceRunner:
    """Runs the models on the video and on all audio sources of one clip.

    The channels are compared while their mix is analysed, so a clip with one source is decoded and analysed once.
    """

    def __init__(
        self,
        run_inference: Callable[[MediaSelection], ClipOutputs],
        detect_speech: SpeechDetector,
        min_speech_frames: int,
        on_search_progress: Callable[[], None],
    ) -> None:
        """A stream other than the default is skipped if `detect_speech` finds fewer than `min_speech_frames` in it.

        `on_search_progress` is called at intervals during that search.
        """
        self._run_inference = run_inference
        self._detect_speech = detect_speech
        self._min_speech_frames = min_speech_frames
        self._on_search_progress = on_search_progress
        self._remaining_count = MAX_SOURCES

    def run_sources(self, selection: MediaSelection) -> tuple[ClipOutputs, list[AudioSource]]:
        """Return the outputs for the video with the default audio mix, and at least one source, in the file's order."""
        titles, default_index = _read_stream_titles(selection.path)
        if default_index is None:
            outputs = self._run_inference(selection)
            return outputs, [AudioSource("", "", selection, outputs)]
        names = [f"audio stream {index + 1}" if len(titles) > 1 else "" for index in range(len(titles))]
        mixes = [
            AudioSource(name, title, replace(selection, stream=index, includes_video=index == default_index))
            for index, (name, title) in enumerate(zip(names, titles, strict=True))
        ]
        default_outputs, sources = self._run_stream(mixes.pop(default_index))
        for mix in mixes:
            sources += self._run_other_stream(mix)
        return default_outputs, sorted(sources, key=lambda source: source.selection.stream or 0)

    def _run_other_stream(self, mix: AudioSource) -> list[AudioSource]:
        """Return the sources of the non-default stream of `mix`. If it cannot be decoded, only it is unexamined."""
        if not self._remaining_count:
            return [replace(mix, skip_reason=TOO_MANY_SOURCES)]
        try:
            if not self._has_speech(mix.selection):
                return [replace(mix, skip_reason=NO_SPEECH)]
            return self._run_stream(mix)[1]
        except InputError as error:
            return [replace(mix, skip_reason=str(error))]

    def _run_stream(self, mix: AudioSource) -> tuple[ClipOutputs, list[AudioSource]]:
        """Return the outputs for `mix`, and its stream's sources: the mix itself, or the channels that replace it."""
        comparator = ChannelComparator(self._detect_speech)
        mix_outputs = self._run_inference(replace(mix.selection, on_audio_block=comparator.add_block))
        channels = comparator.select_channels()
        if not channels:
            self._remaining_count -= 1
            return mix_outputs, [replace(mix, outputs=mix_outputs)]
        sources = []
        for channel in channels:
            name = _STEREO_CHANNEL_NAMES[channel] if comparator.channel_count == 2 else f"channel {channel + 1}"
            selection = replace(mix.selection, channel=channel, includes_video=False)
            source = AudioSource(f"{mix.name}, {name}" if mix.name else name, mix.title, selection)
            if self._remaining_count:
                self._remaining_count -= 1
                sources.append(replace(source, outputs=self._run_inference(selection)))
            else:
                sources.append(replace(source, skip_reason=TOO_MANY_SOURCES))
        return mix_outputs, sources

    def _has_speech(self, selection: MediaSelection) -> bool:
        """Return whether any channel of the selected stream has speech, decoding no further than necessary."""
        channel_blocks: list[np.ndarray] = []
        frame_counts = Counter[int]()
        blocks = stream_audio(replace(selection, on_audio_block=lambda channels, _: channel_blocks.append(channels)))
        with closing(blocks):
            for _ in batched(blocks, _SPEECH_SEARCH_BLOCKS, strict=False):
                for _, same_layout_blocks in groupby(channel_blocks, len):
                    for channel, waveform in enumerate(np.hstack(list(same_layout_blocks))):
                        if waveform.any():
                            frame_counts[channel] += int(self._detect_speech(waveform).sum())
                channel_blocks.clear()
                self._on_search_progress()
                if max(frame_counts.values(), default=0) >= self._min_speech_frames:
                    return True
        return False


def _read_stream_titles(path: Path) -> tuple[list[str], int | None]:
    """Return the title tag of each decodable audio stream of `path`, and the index of the default one, if any."""
    with open_media(path) as container:
        streams, default_stream = list_audio_streams(container), select_audio_stream(container)
        tags = [{key.lower(): value for key, value in stream.metadata.items()} for stream in streams]
        titles = [(stream_tags.get("title") or stream_tags.get("name", ""))[:_MAX_TITLE_LENGTH] for stream_tags in tags]
        return titles, streams.index(default_stream) if default_stream else None


def rank_gap_reason(reason: str) -> tuple[bool, bool]:
    """Return a sort key that puts a specific `reason` first, so that unexamined speech is not reported as none."""
    return reason == NO_AUDIO, reason == NO_SPEECH


def intersect_audio_gaps(all_outputs: Sequence[ClipOutputs], duration: float) -> list[Gap]:
    """Return the spans of a clip of `duration` seconds in which the audio of none of `all_outputs` was examined.

    Each has the most specific of the sources' reasons.
    """
    gaps_by_source = []
    for outputs in all_outputs:
        gaps = [gap for gap in outputs.gaps if gap.track == "audio"]
        if outputs.duration < duration:
            gaps.append(Gap(outputs.duration, duration, "audio", NO_AUDIO))
        gaps_by_source.append(gaps)
    boundaries = sorted({time for gaps in gaps_by_source for gap in gaps for time in (gap.start, gap.end)})
    intersection: list[Gap] = []
    for start, end in pairwise(boundaries):
        for gaps in gaps_by_source:
            while gaps and gaps[0].end <= start:
                del gaps[0]
        if not all(gaps and gaps[0].start <= start for gaps in gaps_by_source):
            continue
        reason = min((gaps[0].reason for gaps in gaps_by_source), key=rank_gap_reason)
        if intersection and (intersection[-1].end, intersection[-1].reason) == (start, reason):
            start = intersection.pop().start
        intersection.append(Gap(start, end, "audio", reason))
    return intersection


def describe_sources(sources: Sequence[AudioSource]) -> list[str]:
    """Return the notes that tell a reader which of `sources` were examined, and what that does to the error rates."""
    examined_names = [source.name for source in sources if source.is_examined and source.name]
    notes = []
    if len(examined_names) > 1:
        notes.append(
            f"{len(examined_names)} audio sources were examined separately: {'; '.join(examined_names)}. They share "
            "the clip's false alarm rate, so a finding must be stronger, and more fakes are missed than in the tests."
        )
    elif examined_names:
        notes.append(f"One audio source was examined: {examined_names[0]}.")
    names_by_reason: dict[str, list[str]] = {}
    for source in sources:
        if source.name and not source.is_examined:
            names_by_reason.setdefault(source.get_unexamined_reason(), []).append(source.name)
    return notes + [f"Not examined: {'; '.join(names)}. {reason}" for reason, names in names_by_reason.items()]
