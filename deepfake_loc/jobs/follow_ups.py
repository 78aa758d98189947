"""The jobs that follow an analysis. Each imports its dependencies on first use, so an idle worker stays small."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.limits import check_duration_limit
from deepfake_loc.jobs.worker import ProgressCallback
from deepfake_loc.media.playable import is_browser_playable, write_playable
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.attachments import Attachments, Reference
from deepfake_loc.store.filesystem import write_json

_HEARTBEAT_SECONDS = 5


def get_whisper_model() -> str | None:
    """Return the transcript model's hub name or directory, or None if DEEPFAKE_LOC_WHISPER is "off"."""
    from deepfake_loc.analysis.transcript import DEFAULT_MODEL

    model = os.environ.get("DEEPFAKE_LOC_WHISPER") or DEFAULT_MODEL
    return None if model == "off" else model


def transcribe_clip(store: Store, clip: Clip, on_progress: ProgressCallback) -> None:
    """Save the transcript of an analysed `clip`. A missing model is downloaded, so the user must have consented."""
    from deepfake_loc.analysis.transcript import preload_model, transcribe

    model = get_whisper_model()
    if model is None:
        raise InputError("Transcripts are turned off.")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    with ThreadPoolExecutor(1) as executor:
        loading = executor.submit(preload_model, clip.media_path, model)
        while not wait([loading], timeout=_HEARTBEAT_SECONDS).done:
            on_progress(0, None)  # a slow download must not trigger the job's timeout
        loading.result()
    duration = store.get_results(clip)["analysis"]["media"]["duration"]
    on_progress(0, duration)
    transcript = transcribe(clip.media_path, model, on_progress=lambda seconds: on_progress(seconds, duration))
    write_json(Attachments(clip).transcript_path, transcript.to_dict())


def compare_clip(store: Store, clip: Clip, on_progress: ProgressCallback) -> None:
    """Compare `clip` with the reference that was uploaded last, then make that reference playable.

    An earlier reference is replaced only once the comparison has succeeded. Progress is a fraction of 1 during the
    comparison, and then seconds of the reference.
    """
    attachments = Attachments(clip)
    replacement = attachments.get_replacement()
    reference = replacement or attachments.get_reference()
    if reference is None:
        raise InputError("There is no original to compare with.")
    try:
        comparison = _run_comparison(store, clip, reference, on_progress)
        write_json(reference.comparison_path, comparison)
        if replacement:
            attachments.promote_replacement()
            reference = attachments.get_reference() or reference
        _make_reference_playable(reference, comparison["original"]["duration"], on_progress)
    except InputError as error:
        attachments.discard_replacement()
        raise InputError(_restore_file_names(str(error), clip, reference)) from error


def _run_comparison(store: Store, clip: Clip, reference: Reference, on_progress: ProgressCallback) -> dict[str, Any]:
    """Return the comparison of `clip` with `reference` as JSON, with the file names that the user knows."""
    from deepfake_loc.comparison.pipeline import compare

    for path in clip.media_path, reference.clip.media_path:
        check_duration_limit(store, clip, path)
    comparison = compare(
        clip.media_path, reference.clip.media_path, lambda fraction: on_progress(fraction, 1)
    ).to_dict()
    comparison["media"]["name"] = clip.name
    comparison["original"]["name"] = reference.clip.name
    comparison["notes"] = [_restore_file_names(note, clip, reference) for note in comparison["notes"]]
    return comparison


def _make_reference_playable(reference: Reference, duration: float, on_progress: ProgressCallback) -> None:
    """Record which file of `reference` the browser plays, transcoding its `duration` seconds if necessary."""
    playable_path = reference.clip.media_path
    if not is_browser_playable(playable_path):
        playable_path = reference.clip.transcoded_path
        write_playable(
            reference.clip.media_path, playable_path, on_progress=lambda seconds: on_progress(seconds, duration)
        )
    reference.set_playable_path(playable_path)


def _restore_file_names(text: str, clip: Clip, reference: Reference) -> str:
    """Replace the stored file names of `clip` and `reference` in `text` with the names that the user gave."""
    return text.replace(reference.clip.media_path.name, reference.clip.name).replace(clip.media_path.name, clip.name)
