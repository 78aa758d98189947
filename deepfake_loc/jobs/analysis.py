"""The jobs that run the models on a clip or on one of its passages. Both run in one worker, which holds the weights."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.limits import check_duration_limit
from deepfake_loc.jobs.worker import ProgressCallback, Task
from deepfake_loc.media.playable import write_playable
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.passages import PassageStore
from deepfake_loc.store.sources import SourceStore, format_source_key
from deepfake_loc.timeline import Analysis

if TYPE_CHECKING:
    from deepfake_loc.analysis.pipeline import Analyzer, Progress


def load_analysis(store: Store, weights: Path | None = None, device: str | None = None) -> Task:
    """Load the checkpoint `weights` onto `device`, and return a task that analyses a clip into `store`."""
    analyzer = _load_analyzer(store, weights, device)

    def analyze_clip(clip: Clip, on_progress: ProgressCallback) -> None:
        def publish_partial_scores(progress: Progress) -> None:
            for track, chunk in progress.scores.items():
                clip.arrays.append(f"partial.{track}", chunk)
            on_progress(progress.seconds, progress.total)

        check_duration_limit(store, clip, clip.media_path)
        clip.arrays.clear_group("partial")
        analysis = _restore_clip_name(analyzer(clip.media_path, publish_partial_scores), clip)
        _write_playable_sources(clip, analysis, on_progress)
        store.save_analysis(clip, analysis)

    return analyze_clip


def load_passage_analysis(store: Store, weights: Path | None = None, device: str | None = None) -> Task:
    """Return a task that analyses a clip's requested passage. The arguments are those of `load_analysis`."""
    analyzer = _load_analyzer(store, weights, device)

    def analyze_passage(clip: Clip, on_progress: ProgressCallback) -> None:
        passages = PassageStore(clip)
        passage = passages.read_request()
        if passage is None:
            raise InputError("No passage has been chosen.")
        check_duration_limit(store, clip, clip.media_path)
        analysis = analyzer(
            clip.media_path,
            lambda progress: on_progress(progress.seconds, progress.total),
            start=passage.start,
            end=passage.end,
        )
        _write_playable_sources(clip, analysis, on_progress)
        passages.save_analysis(_restore_clip_name(analysis, clip))

    return analyze_passage


@cache
def _load_analyzer(_store: Store, weights: Path | None, device: str | None) -> Analyzer:
    """Load `weights` onto `device`, once for all the tasks of a worker's `_store`."""
    from deepfake_loc.analysis.pipeline import Analyzer

    return Analyzer(weights, device)


def _restore_clip_name(analysis: Analysis, clip: Clip) -> Analysis:
    """Replace the stored file's name in `analysis` with the name that the user gave `clip`."""
    return replace(analysis, media=replace(analysis.media, name=clip.name))


def _write_playable_sources(clip: Clip, analysis: Analysis, on_progress: ProgressCallback) -> None:
    """Encode the whole length of each examined source of `analysis` that `clip` cannot play yet."""
    sources = SourceStore(clip)
    playable_keys = {source.key for source in sources.list_playable()}
    for source in analysis.sources:
        if source.examined_seconds and (key := format_source_key(source)) not in playable_keys:
            selection = MediaSelection(
                clip.media_path, stream=source.stream, channel=source.channel, includes_video=False
            )
            write_playable(
                selection,
                sources.get_audio_path(key),
                on_progress=lambda seconds: on_progress(seconds, analysis.media.duration),
            )
            sources.add_playable(source)
