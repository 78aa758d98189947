"""Measure `compare` on edited and unedited copies of genuine recordings. Run as `python -m benchmarks.compare`.

Recordings lie in CORPUS/PERSON/file trees. Half of the people are for development and half for the test.
"""

import argparse
import json
import resource
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path

import librosa
import numpy as np

from benchmarks.compare_copies import (
    AUDIO_CHANGES,
    AUDIO_FILTERS,
    CODECS,
    VIDEO_CHANGES,
    Clip,
    apply_edit,
    simulate_reupload,
)
from deepfake_loc.analysis.compare import Comparison
from deepfake_loc.comparison.pipeline import compare
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import find_media_files
from deepfake_loc.synthesis.audio.vocoders import source_filter
from deepfake_loc.synthesis.sampling import choose_item, sample_int
from deepfake_loc.synthesis.sources import Source, find_sources
from deepfake_loc.timeline import VIDEO_FRAME_RATE

MAX_EDGE_ERROR_SECONDS = 0.0605
CUTS = ("removed", "inserted", "reordered")
AUDIO_EDITS = (*CUTS, "other-words", "griffin-lim", "source-filter")
VIDEO_EDITS = (*CUTS, "mouth", "other-footage", "mouth")


@dataclass(frozen=True)
class Case:
    suspect: str
    original: str
    kind: str  # an edit, or "unedited"
    changes: list[str]
    start: float = 0.0
    end: float = 0.0


def resynthesize_griffin_lim(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `speech` rebuilt from its STFT magnitudes alone, starting from a random phase."""
    magnitudes = np.abs(librosa.stft(speech, n_fft=512))
    return librosa.griffinlim(magnitudes, n_iter=16, length=len(speech), rng=rng)


@cache
def load_regenerator(name: str, lyra: Path) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """Return the vocoder or codec called `name`. `lyra` is the directory of Lyra's networks."""
    if name in ("griffin-lim", "source-filter"):
        return resynthesize_griffin_lim if name == "griffin-lim" else source_filter
    from deepfake_loc.synthesis.audio.codecs import Lyra, Mimi  # these load torch, which would count as memory

    return Lyra(lyra) if name == "lyra" else Mimi()


def group_sources_by_person(directory: Path, split: str) -> list[list[Source]]:
    """Return the recordings under `directory` by person, for the half of the people in `split`."""
    people = defaultdict(list)
    for source in find_sources([directory], ()):
        if zlib.crc32(source.person.encode()) % 2 == (split == "test"):
            people[source.corpus, source.person].append(source)
    return list(people.values())


def sample_clips(people: list[list[Source]], rng: np.random.Generator) -> tuple[Clip, Clip]:
    """Draw a reference clip and a donor clip of the same person from `people`, uniformly over corpora."""
    while True:
        corpus = choose_item(rng, sorted({person[0].corpus for person in people}))
        recordings = choose_item(rng, [person for person in people if person[0].corpus == corpus])
        order = rng.permutation(len(recordings))
        clip = Clip.read(recordings[order[0]].path)
        if len(clip) >= 150:
            donor, clip = clip[:50], clip[50:]
        elif len(clip) >= 70 and len(recordings) > 1:
            donor = Clip.read(recordings[order[1]].path)
        else:
            continue
        donor = donor[int(donor.detect_speech().argmax()) :]
        if len(donor) >= 25 and [image.shape for image in clip.frames[:1]] == [
            image.shape for image in donor.frames[:1]
        ]:
            return clip[: 110 if clip.frames else 250], donor


def sample_edit_span(clip: Clip, kind: str, donor: Clip, rng: np.random.Generator) -> tuple[int, int] | None:
    """Draw the frames of a 0.32 to 1 s edit that starts and ends on speech, 0.5 s from the ends of `clip`, or None."""
    clip_speech, donor_speech = clip.detect_speech(), donor.detect_speech()
    for _ in range(200):
        length, first = sample_int(rng, 8, 25), sample_int(rng, 13, max(13, len(clip) - 21))
        last = first + length
        end = last + length + 5 if kind == "reordered" else last
        fits = end <= len(clip) - 13 and clip_speech[[first, last - 1, end - 1]].all()
        if fits and (kind != "inserted" or donor_speech[length - 1]):
            return first, last
    return None


def make_case(
    stem: Path, kind: str, people: list[list[Source]], args: argparse.Namespace, rng: np.random.Generator
) -> Case:
    """Write a reference and a re-uploaded copy with an edit of `kind`, both named after `stem`, and describe them."""
    while True:
        original, donor = sample_clips(people, rng)
        clip = original[sample_int(rng, 0, 8) : len(original) - sample_int(rng, 0, 8)]
        if span := sample_edit_span(clip, kind, donor, rng):
            break
    start = end = 0.0
    if kind != "unedited":
        clip, start, end = apply_edit(
            clip, kind, *span, donor, lambda speech: load_regenerator(kind, args.lyra)(speech, rng)
        )
    changes = [change for change in (*AUDIO_CHANGES[:2], *VIDEO_CHANGES * bool(clip.frames)) if rng.random() < 0.4]
    changes += [choose_item(rng, AUDIO_CHANGES[2:])] * (rng.random() < 0.4)
    if args.processed:
        changes.append(choose_item(rng, list(AUDIO_FILTERS)))
    music = read_audio(choose_item(rng, find_media_files(args.music)))
    # A caption over an edited mouth would hide the edit from any viewer too.
    clip, speed = simulate_reupload(clip, changes, music, rng, min_caption_y=0.88 if kind == "mouth" else 0.62)
    codec = choose_item(rng, CODECS)
    suspect = clip.write(stem.with_suffix(f".suspect{codec.suffix}"), codec, sample_int(rng, 23, 32))
    source = original.write(stem.with_suffix(".original.mp4"))
    return Case(
        suspect.name, source.name, kind, [*changes, f"{codec.name}-{codec.kilobits}k"], start / speed, end / speed
    )


def generate_cases(
    name: str, directory: Path, edits: Sequence[str], count: int, args: argparse.Namespace
) -> Iterator[Case]:
    """Yield `count` cases, alternately with one of `edits` and unedited, reusing those in the work directory."""
    people = group_sources_by_person(directory, args.split)
    for index in range(count):
        stem = args.work / f"{args.split}-{args.seed}-{'processed-' * args.processed}{name}-{index}"
        if not (label := stem.with_suffix(".json")).exists():
            kind = "unedited" if index % 2 else edits[index // 2 % len(edits)]
            rng = np.random.default_rng(zlib.crc32(stem.name.encode()))
            label.write_text(json.dumps(asdict(make_case(stem, kind, people, args, rng))))
        yield Case(**json.loads(label.read_text()))


def compute_edge_error(case: Case, comparison: Comparison) -> float | None:
    """Return the larger error, in seconds, of the two edges that `comparison` gives the edit, or None if missed."""
    tolerance = 0.2 * (case.kind == "removed")
    tracks = ("visual", "both") if case.kind in VIDEO_EDITS[3:] else ("audio", "both")
    hits = [
        s
        for s in comparison.segments
        if s.start < case.end + tolerance and s.end > case.start - tolerance and s.track in tracks
    ]
    if not hits:
        return None
    return max(abs(min(hit.start for hit in hits) - case.start), abs(max(hit.end for hit in hits) - case.end))


def measure_cases(name: str, copies: Iterator[Case], work: Path) -> None:
    """Compare each of `copies`, and print the recall, edge errors and false alarms under the heading `name`."""
    errors: dict[str, list[float | None]] = defaultdict(list)
    verdicts: dict[str, int] = defaultdict(int)
    spurious_count, seconds, cases = 0, 0.0, list(copies)
    for case in cases:
        start_cpu_time = time.process_time()
        comparison = compare(work / case.suspect, work / case.original)
        seconds += time.process_time() - start_cpu_time
        if case.kind == "unedited":
            verdicts[comparison.verdict] += 1
            is_correct = comparison.verdict == "no_differences_found"
        else:
            errors[case.kind].append(error := compute_edge_error(case, comparison))
            has_spurious = any(s.end < case.start - 0.3 or s.start > case.end + 0.3 for s in comparison.segments)
            spurious_count += has_spurious
            is_correct = error is not None and error <= MAX_EDGE_ERROR_SECONDS and not has_spurious
        if not is_correct:
            print(f"  {case} -> {comparison.verdict}", [(s.kind, s.track, s.start, s.end) for s in comparison.segments])
    for kind, kind_errors in [*errors.items(), ("all edits", [error for some in errors.values() for error in some])]:
        hits = np.array([error for error in kind_errors if error is not None] or [np.nan])
        print(
            f"{name}, {kind}: found {np.sum(hits >= 0)} of {len(kind_errors)}; both edges within 60 ms in"
            f" {np.sum(hits <= MAX_EDGE_ERROR_SECONDS)}; median of the worse edge {1000 * np.median(hits):.0f} ms"
        )
    print(f"{name}: {spurious_count} edited copies have a difference elsewhere; unedited copies: {dict(verdicts)}")
    pairs = zip(cases[::4], cases[1::4], strict=False)
    unrelated_pairs = [
        pair for pair in pairs if len({read_audio(work / case.original).tobytes() for case in pair}) == 2
    ]
    unrelated = sum(
        compare(work / one.suspect, work / other.original).verdict == "unrelated" for one, other in unrelated_pairs
    )
    print(
        f"{name}: {unrelated} of {len(unrelated_pairs)} random pairs unrelated; {seconds / len(cases):.2f} CPU s a copy"
    )


def measure_hour(args: argparse.Namespace) -> None:
    """Print the time and memory to locate a sped-up 30 s excerpt with music in an hour of speech."""
    hour, excerpt, start = args.work / "hour.mp4", args.work / "excerpt.mp4", 3000
    if not excerpt.exists():
        recordings, parts = iter(find_media_files(args.speech)), list[np.ndarray]()
        while sum(map(len, parts)) < 3600 * 16_000:
            parts.append(read_audio(next(recordings)))
        whole = Clip(np.concatenate(parts), [])[: 3600 * VIDEO_FRAME_RATE]
        whole.write(hour, CODECS[1])
        part = whole[start * VIDEO_FRAME_RATE : (start + 30) * VIDEO_FRAME_RATE]
        music = read_audio(find_media_files(args.music)[0])
        copy, _ = simulate_reupload(part, ["faster", "music"], music, np.random.default_rng(1))
        copy.write(excerpt)
        print("The hour has been made. Run again to measure memory without its making.")
    start_cpu_time, clock = time.process_time(), time.perf_counter()
    comparison = compare(excerpt, hour)
    located_starts = [piece.original_start for piece in comparison.pieces]
    print(
        f"hour: {comparison.verdict}, located at {located_starts} s (expected {start} s) in"
        f" {time.process_time() - start_cpu_time:.1f} CPU s, {time.perf_counter() - clock:.1f} s by the clock;"
        f" peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_directory = partial(parser.add_argument, type=Path, metavar="DIR")
    add_directory("--speech", required=True, help="genuine speech")
    add_directory("--video", required=True, help="genuine talking faces")
    add_directory("--music", required=True, help="music to lay over copies")
    add_directory("--work", required=True, help="where the copies are kept between runs")
    add_directory("--lyra", help="Lyra's networks, to regenerate words with")
    parser.add_argument("--mimi", action="store_true", help="also regenerate words with the Mimi codec")
    parser.add_argument("--split", choices=["development", "test"], default="test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processed", action="store_true", help="also put each copy through a filter, such as an echo")
    parser.add_argument("--sounds", type=int, default=256, help="copies of speech; half are edited")
    parser.add_argument("--videos", type=int, default=72, help="copies of video; half are edited")
    parser.add_argument("--hour", action="store_true", help="only place an excerpt in an hour of audio")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    if args.hour:
        return measure_hour(args)
    if args.sounds:
        edits = [*AUDIO_EDITS, *["lyra"] * bool(args.lyra), *["mimi"] * args.mimi]
        measure_cases("audio", generate_cases("sound", args.speech, edits, args.sounds, args), args.work)
    if args.videos:
        measure_cases("video", generate_cases("video", args.video, VIDEO_EDITS, args.videos, args), args.work)
    return None


if __name__ == "__main__":
    main()
