"""The report job. It imports its dependencies on first use, so an idle worker stays small."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.jobs.preview import read_clip_provenance
from deepfake_loc.jobs.worker import ProgressCallback
from deepfake_loc.media.non_media import IMAGE, identify_non_media
from deepfake_loc.reporting.bundle import write_clip_records, write_records
from deepfake_loc.reporting.directory import PAGE_NAME
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.custody import read_custody
from deepfake_loc.store.filesystem import read_json
from deepfake_loc.store.passages import PassageStore


def get_records_directory(clip: Clip) -> Path:
    """Return the directory of the files that an evidence bundle adds to the report. It is removed with the report."""
    return Attachments(clip).report_directory / "records"


def is_reportable(results: Mapping[str, Any]) -> bool:
    """Return whether a clip with these `results` can have a report: it is analysed, or a still image."""
    return "analysis" in results or ("provenance" in results and "non_media" in results)


def write_clip_report(store: Store, clip: Clip, on_progress: ProgressCallback) -> None:
    """Write the report on `clip`, its ZIP archive and its bundle's records, from whatever exists by now.

    The archive appears last, so its presence shows that the rest is complete.
    """
    attachments = Attachments(clip)
    attachments.remove_report()
    with store.create_temporary_directory() as records_directory:
        if identify_non_media(clip.media_path) == IMAGE:
            _write_image_report(clip, records_directory)
        else:
            _write_media_report(store, clip, records_directory, on_progress)
        with write_atomically(attachments.report_archive_path) as temporary_path:
            shutil.make_archive(str(temporary_path.with_suffix("")), "zip", attachments.report_directory)
            shutil.copytree(records_directory, get_records_directory(clip))


def _write_image_report(clip: Clip, records_directory: Path) -> None:
    """Write the report on a `clip` that is a still image, and its records to `records_directory`."""
    from deepfake_loc.reporting.rendering import render_image_report

    provenance, (_, custody) = read_clip_provenance(clip), read_custody(clip)
    with write_atomically(Attachments(clip).report_directory / PAGE_NAME) as temporary_path:
        temporary_path.write_bytes(render_image_report(clip.media_path, provenance, custody))
    write_records(records_directory, provenance, custody)


def _write_media_report(store: Store, clip: Clip, records_directory: Path, on_progress: ProgressCallback) -> None:
    """Write the report on an analysed `clip`, and its records to `records_directory`."""
    from deepfake_loc.analysis.transcript import Transcript
    from deepfake_loc.reporting.report import ReportInputs, ReportMedia, write_report

    def describe_media(source: Clip) -> ReportMedia:
        return ReportMedia(source.media_path, source.transcoded_path if source.transcoded_path.exists() else None)

    analysis = store.load_analysis(clip)
    if analysis is None:
        raise InputError("There is nothing to report until the clip has been analysed.")
    attachments = Attachments(clip)
    transcript = read_json(attachments.transcript_path)
    reference = attachments.get_reference()
    inputs = ReportInputs(
        source=describe_media(clip),
        analysis=analysis,
        provenance=store.get_results(clip).get("provenance") or read_clip_provenance(clip),
        transcript=transcript and Transcript.from_dict(transcript),
        corrected=store.edits.read(clip.id, clip.owner).segments,
        notes=attachments.read_notes().text,
        original=describe_media(reference.clip) if reference else None,
        comparison=attachments.read_comparison(),
        custody=read_custody(clip)[1],
        passages=PassageStore(clip).load_all(),
    )
    write_report(inputs, attachments.report_directory, lambda: on_progress(0, None))
    write_clip_records(records_directory, inputs)
