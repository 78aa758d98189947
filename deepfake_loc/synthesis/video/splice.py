"""Synthesis of talking-face clips with audio: partial fakes, and genuine clips with the same benign edits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from deepfake_loc.files import write_atomically
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.faces import collect_face_tracks, track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.detector import SAMPLES_PER_VIDEO_FRAME
from deepfake_loc.synthesis.audio.dsp import fix_length
from deepfake_loc.synthesis.audio.spectral_matching import restore_source_detail
from deepfake_loc.synthesis.audio.splice import apply_audio_edit, splice_audio
from deepfake_loc.synthesis.audio.vocoders import VOCODERS
from deepfake_loc.synthesis.edits import Edit, Span, sample_edit
from deepfake_loc.synthesis.sampling import choose_item, choose_weighted, sample_int, sample_noise
from deepfake_loc.synthesis.sources import Source, compute_sampling_probabilities
from deepfake_loc.synthesis.video import generators
from deepfake_loc.synthesis.video.augmentation import (
    AppearanceAugmentation,
    add_benign_events,
    add_sensor_noise,
    sample_h264_settings,
)
from deepfake_loc.synthesis.video.canvas import CROP_SCALE, Frames, blend_frames, sample_blend_mask
from deepfake_loc.synthesis.writing import recompress_frames
from deepfake_loc.timeline import VIDEO_FRAME_RATE

MAX_SOURCE_FRAMES = 20 * VIDEO_FRAME_RATE
_MAX_CACHED_SIDE = 320
_MAX_AUDIO_OFFSET_SAMPLES = 2400
_AUDIO_CACHE_SUFFIX = ".sound.npy"
_TRACK_LENGTH_EXPONENT = 0.7  # a source's sampling weight grows with this power of its face track's length
_EDIT_WEIGHTS = {"replacement": 7.5, "insertion": 0.7, "deletion": 0.7, "whole": 1.1}
_SIDE_WEIGHTS = {72: 0.5, 96: 0.7, 128: 1.5, 160: 3, 192: 3, 224: 2, 272: 0.5}
_FAKE_TRACK_WEIGHTS = {"visual": 6.5, "both": 2.8, "audio": 0.7}
_LIP_MOTION_WEIGHTS = {"replaced": 4.5, "warped": 3, "unchanged": 2.5}
# A change of the whole crop resembles a change of focus or light, so the "head" region is rare.
_REGION_WEIGHTS = {"mouth": 1, "jaw": 4.5, "face": 3.5, "head": 1}
_WHOLE_CLIP_REGION_WEIGHTS = {"mouth": 2.0, "jaw": 6.0, "face": 2.0}


@dataclass(frozen=True)
class VideoClip:
    """A synthesized clip. Its spans, `generator` and `edit_kind` are empty if it is genuine."""

    frames: Frames
    waveform: np.ndarray
    visual_spans: list[Span]  # in frames
    audio_spans: list[Span]  # in frames
    source: Source
    generator: str  # of the face
    edit_kind: str


def cache_face_track(source: Source, cache_directory: Path) -> bool:
    """Cache the crops and audio of the main face track in the first 20 s of `source`.

    Returns whether that track lasts at least a second.
    """
    path = _get_cache_path(source, cache_directory)
    if not path.exists():
        tracks = collect_face_tracks(islice(track_faces(stream_video(source.path), CROP_SCALE), MAX_SOURCE_FRAMES))
        # The main track has the largest product of frame count and crop side.
        first_frame, crops = max(tracks, key=lambda track: len(track[1]) * len(track[1][0]), default=(0, []))
        side = min(_MAX_CACHED_SIDE, len(crops[0])) if crops else 0
        waveform = read_audio(source.path)[first_frame * SAMPLES_PER_VIDEO_FRAME :]
        with write_atomically(path.with_suffix(_AUDIO_CACHE_SUFFIX)) as temporary_path:
            np.save(temporary_path, fix_length(waveform, len(crops) * SAMPLES_PER_VIDEO_FRAME))
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, [cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA) for crop in crops])
    return len(np.load(path, mmap_mode="r")) >= VIDEO_FRAME_RATE


class VideoSynthesizer:
    """Synthesizes the video clips of one split. Construction opens the cached face crops of every source.

    Args:
        sources: The recordings for which `cache_face_track` returned true.
        generator_names: The keys of `FACE_GENERATORS` and of `VOCODERS` that may be drawn.
        cache_directory: The directory that `cache_face_track` was given.
    """

    def __init__(self, sources: Sequence[Source], generator_names: Collection[str], cache_directory: Path) -> None:
        self._sources = sources
        self._cache_directory = cache_directory
        track_lengths = np.array([len(self._load_crops(source)) for source in sources])
        weights = compute_sampling_probabilities(sources) * track_lengths**_TRACK_LENGTH_EXPONENT
        self._source_probabilities = weights / weights.sum()
        self._vocoders = [vocoder for name, vocoder in VOCODERS.items() if name in generator_names]
        self._face_generator_weights = {
            name: generator.weight for name, generator in generators.FACE_GENERATORS.items() if name in generator_names
        }

    def synthesize_clip(self, rng: Generator, frame_count: int, is_genuine: bool) -> VideoClip:
        """Synthesize a clip of `frame_count` frames, with a fake span in its audio, video or both unless genuine."""
        source = self._sources[rng.choice(len(self._sources), p=self._source_probabilities)]
        crops = self._load_crops(source)
        augment = AppearanceAugmentation(rng, crops.shape[1], choose_weighted(rng, _SIDE_WEIGHTS))
        # Other speeds drop or repeat frames, as frame-rate conversion does. The audio keeps its speed.
        speed_factor = choose_weighted(rng, {1: 6.2, 1.2: 1.8, 2: 0.5, 0.48: 0.5, rng.uniform(0.6, 0.97): 1.2})
        start_frame = sample_int(rng, 0, max(0, len(crops) - frame_count))
        retimed_indices = start_frame + (np.arange(frame_count + VIDEO_FRAME_RATE) * speed_factor).astype(int)

        def render_frames(indices: np.ndarray) -> Frames:
            last = len(crops) - 1
            reflected_indices = last - np.abs(indices % (2 * last) - last)
            return [augment(crops[index]) for index in reflected_indices]

        is_jump_cut = is_genuine and rng.random() < 0.2
        edit_kind = "deletion" if is_jump_cut else choose_weighted(rng, _EDIT_WEIGHTS)
        position_weights = np.ones(len(retimed_indices))
        edit = sample_edit(edit_kind, rng, frame_count, VIDEO_FRAME_RATE, position_weights, single_span=True)
        edited_indices = edit.get_source_indices()
        if edit_kind == "insertion":  # lip-sync tools play the footage forwards and back to fill the inserted time
            start, end = edit.fake_spans[0]
            edited_indices[start:end] = start + np.minimum(np.arange(end - start), np.arange(end - start, 0, -1))
        crop_indices = retimed_indices[edited_indices]
        clean_frames = render_frames(crop_indices)
        is_degraded = rng.random() < 0.25
        frames = _simulate_recording(clean_frames, rng, is_degraded)

        fake_track = "" if is_genuine else choose_weighted(rng, _FAKE_TRACK_WEIGHTS)
        visual_spans = edit.fake_spans if fake_track in ("visual", "both") else []
        is_partial = edit_kind != "whole"
        generator = ""
        for start, end in visual_spans:
            # A fake made from the clean frames has real detail that the degraded frames around it lack.
            use_clean_frames = is_degraded and is_partial and rng.random() < 0.7
            input_frames = (clean_frames if use_clean_frames else frames)[start:end]
            donor_frames = render_frames(crop_indices[start:end] + sample_int(rng, 6, len(crops)))
            fake_frames, generator = self._regenerate_face(input_frames, donor_frames, rng)
            frames[start:end] = _composite_face(frames[start:end], fake_frames, rng, is_partial)

        audio_spans = edit.fake_spans if fake_track in ("audio", "both") and self._vocoders else []
        waveform = self._synthesize_audio(source, start_frame, edit, audio_spans, rng)
        frames = add_benign_events(frames, rng)
        return VideoClip(
            frames, waveform, visual_spans, audio_spans, source, generator, "" if is_genuine else edit_kind
        )

    def _load_crops(self, source: Source) -> np.ndarray:
        """Memory-map the cached (frames, side, side, 3) face crops of `source`."""
        return np.load(_get_cache_path(source, self._cache_directory), mmap_mode="r")

    def _regenerate_face(self, frames: Frames, donor_frames: Frames, rng: Generator) -> tuple[Frames, str]:
        """Change the lips and texture of `frames` using `donor_frames` of another time, and add 1 to 3 artifacts.

        Returns the new frames and the name of the first artifact's generator.
        """
        lip_motion = choose_weighted(rng, _LIP_MOTION_WEIGHTS)
        if rng.random() < (0.85 if lip_motion == "unchanged" else 0.25):
            references = donor_frames[:1] * len(donor_frames) if rng.random() < 0.4 else donor_frames[::-1]
            frames = generators.transfer_texture(frames, references, rng)
        if lip_motion == "replaced":
            frames = generators.replace_mouth(frames, donor_frames, rng)
        elif lip_motion == "warped":
            frames = generators.warp_lips(frames, rng)
        names = [choose_weighted(rng, self._face_generator_weights) for _ in range(sample_int(rng, 1, 3))]
        for name in dict.fromkeys(names):
            frames = generators.FACE_GENERATORS[name].apply(frames, rng)
        return frames, names[0]

    def _synthesize_audio(
        self, source: Source, start_frame: int, edit: Edit, fake_spans: list[Span], rng: Generator
    ) -> np.ndarray:
        """Cut the audio of `source` from `start_frame` by `edit`, and vocode its `fake_spans`. All are in frames."""

        def to_samples(spans: list[Span]) -> list[Span]:
            return [(start * SAMPLES_PER_VIDEO_FRAME, end * SAMPLES_PER_VIDEO_FRAME) for start, end in spans]

        source_spans = to_samples(edit.source_spans)
        sync_error = sample_int(rng, -_MAX_AUDIO_OFFSET_SAMPLES, _MAX_AUDIO_OFFSET_SAMPLES) * (rng.random() < 0.3)
        indices = start_frame * SAMPLES_PER_VIDEO_FRAME + sync_error + np.arange(max(end for _, end in source_spans))
        speech = np.load(_get_cache_path(source, self._cache_directory).with_suffix(_AUDIO_CACHE_SUFFIX))
        dithered = speech.take(indices, mode="wrap") + 1e-5 * sample_noise(rng, len(indices))
        real = apply_audio_edit(dithered, Edit(source_spans, []))
        if not fake_spans:
            return real
        fake = choose_item(rng, self._vocoders).apply(real, rng)
        fake = restore_source_detail(fake, real, rng, is_neural=False)
        return splice_audio(real, fake, to_samples(fake_spans), rng)


def _get_cache_path(source: Source, cache_directory: Path) -> Path:
    return cache_directory / "faces" / f"{source.key}.npy"


def _simulate_recording(frames: Frames, rng: Generator, is_degraded: bool) -> Frames:
    """Return a new list of `frames`, blurred if `is_degraded`, with random sensor noise and an earlier encoding."""
    if is_degraded:
        degrade = choose_item(rng, [generators.reduce_resolution, generators.soften_frames, generators.smooth_skin])
        frames = degrade(frames, rng)
    if rng.random() < 0.3:
        frames = add_sensor_noise(frames, rng)
    if rng.random() < 0.3:
        frames = recompress_frames(frames, sample_h264_settings(rng, 18, 30))
    return list(frames)


def _composite_face(frames: Frames, fake_frames: Frames, rng: Generator, is_partial: bool) -> Frames:
    """Blend a random region of `fake_frames` into `frames`. `is_partial` is false if they are the whole clip."""
    if not is_partial:  # with no temporal boundary, the region must differ from the rest of the face
        degradations = [generators.reduce_resolution, generators.soften_frames, generators.apply_patch_bottleneck]
        fake_frames = choose_item(rng, degradations)(fake_frames, rng)
    region = choose_weighted(rng, _REGION_WEIGHTS if is_partial else _WHOLE_CLIP_REGION_WEIGHTS)
    mask = sample_blend_mask(rng, len(fake_frames[0]), region)
    if is_partial and rng.random() < 0.3:  # the best generators change little
        mask *= rng.uniform(0.45, 0.9)
    frames = blend_frames(frames, fake_frames, mask)
    if is_partial and rng.random() < 0.3:  # generators encode their own output
        frames = recompress_frames(frames, sample_h264_settings(rng, 14, 24))
    return frames
