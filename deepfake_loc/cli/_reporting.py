"""The work of the `report` command, apart from its options so that `--help` imports none of it."""

import argparse
import math
import os
import sys
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import deepfake_loc
from deepfake_loc.analysis.transcript import Transcript, is_downloaded, transcribe
from deepfake_loc.cli._clips import collect_clips, print_skipped_files
from deepfake_loc.errors import InputError
from deepfake_loc.files import truncate_file_name, write_atomically
from deepfake_loc.jobs.follow_ups import get_whisper_model
from deepfake_loc.labels import read_labels
from deepfake_loc.media.container import probe_media
from deepfake_loc.media.non_media import IMAGE, identify_non_media
from deepfake_loc.media.provenance import read_provenance
from deepfake_loc.output_directory import check_output_path, format_passage_suffix, prepare_output_path
from deepfake_loc.reporting import bundle
from deepfake_loc.reporting.directory import PAGE_NAME
from deepfake_loc.reporting.metadata_rows import get_declarations
from deepfake_loc.reporting.rendering import render_image_report
from deepfake_loc.reporting.report import ReportInputs, ReportMedia, write_report
from deepfake_loc.reporting.summary import summarize_result
from deepfake_loc.store.custody import Custody
from deepfake_loc.timeline import Analysis

if TYPE_CHECKING:
    from deepfake_loc.analysis.pipeline import Analyzer

_REPORT_SUFFIX = ".report"


class ReportBatch:
    """The clips and still images that the command's `args` name. Creating it lists the other files on stderr."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._custody = Custody(args.source, args.received or "", args.checker)
        passage_suffix = format_passage_suffix(args.start, args.end)
        names, skipped_files = collect_clips(args.clips, passage_suffix + _REPORT_SUFFIX, include_images=True)
        self._report_names = names
        self.paths = list(names)
        self.skipped_count = len(skipped_files)
        self._result_names: dict[Path, str] = {}
        if args.result and args.result.is_dir():
            self._result_names, _ = collect_clips(args.clips, f"{passage_suffix}.json")
        elif args.result and len(names) > 1:
            raise InputError("With several clips, --result must be the directory that `analyze` wrote to.")
        elif args.result and passage_suffix:
            raise InputError("--start and --end do not go with a --result file, which records its own passage.")
        if args.corrections and len(names) > 1:
            raise InputError(f"--corrections is about one clip, but there are {len(names)}.")
        print_skipped_files(skipped_files, max_listed=math.inf)

    def write_outputs(self, path: Path) -> list[str]:
        """Write the report on `path`, one of `paths`, and any bundle. Return lines to print, or raise InputError."""
        if path.is_dir():
            raise InputError("The directory holds no audio or video files.")
        report_directory = self._args.out / self._report_names[path]
        if os.access(path, os.R_OK) and identify_non_media(path) == IMAGE:
            return self._write_image_outputs(path, report_directory)
        return self._write_clip_outputs(path, report_directory)

    def _write_clip_outputs(self, path: Path, report_directory: Path) -> list[str]:
        check_output_path(report_directory, "report")
        inputs = self._gather_inputs(path)
        kept_path = prepare_output_path(
            report_directory, "report", inputs.analysis.media.sha256, passage=inputs.analysis.passage
        )
        page_path = write_report(inputs, report_directory)
        result = inputs.analysis.to_dict()
        summary = summarize_result(result, inputs.comparison)
        sentences = [f"{summary.headline}.", summary.caveat, summary.key_error_rate, *summary.blind_spots]
        lines = [f"{path}: {' '.join(filter(None, sentences))}", *get_declarations(inputs.provenance, result)]
        lines.append(f"Saved {page_path}")
        if kept_path:
            lines.append(f"The earlier {report_directory.name} is now {kept_path.name}.")
        if self._args.bundle:
            reference = None
            if inputs.comparison:
                reference_path = self._args.original
                reference = bundle.BundleFile(
                    reference_path, reference_path.name, inputs.comparison["original"]["sha256"]
                )
            with TemporaryDirectory(prefix=".", dir=self._args.out) as records_directory:
                bundle.write_clip_records(Path(records_directory), inputs)
                original = bundle.BundleFile(path, path.name, inputs.provenance["sha256"])
                members = bundle.list_members(report_directory, Path(records_directory), original, reference)
                lines.append(f"Saved {_write_bundle(members, report_directory)}")
        return lines

    def _write_image_outputs(self, path: Path, report_directory: Path) -> list[str]:
        """Write the provenance of the still image at `path`, in files named like the unused `report_directory`."""
        provenance = read_provenance(path).to_dict()
        html = render_image_report(path, provenance, self._custody, self._args.notes)
        page_path = _find_free_path(report_directory, ".provenance.html", html)
        with write_atomically(page_path) as temporary_path:
            temporary_path.write_bytes(html)
        lines = [f"{path}: Not analysed: {IMAGE.description}. {IMAGE.advice}", *get_declarations(provenance)]
        lines.append(f"Saved {page_path}")
        if self._args.bundle:
            with TemporaryDirectory(prefix=".", dir=self._args.out) as directory:
                Path(directory, PAGE_NAME).write_bytes(html)
                bundle.write_records(records_directory := Path(directory, "records"), provenance, self._custody)
                original = bundle.BundleFile(path, path.name, provenance["sha256"])
                members = bundle.list_members(Path(directory), records_directory, original)
                lines.append(f"Saved {_write_bundle(members, report_directory)}")
        return lines

    def _gather_inputs(self, path: Path) -> ReportInputs:
        """Analyse the clip at `path` or load its result, and add all else that the options ask for."""
        args = self._args
        probe_media(path)
        provenance = read_provenance(path)
        labels = read_labels(args.corrections, label_map=args.label_map) if args.corrections else None
        result_path = args.result / self._result_names[path] if path in self._result_names else args.result
        if result_path and not result_path.is_file():
            raise InputError(f"There is no result at {result_path}.")
        analysis = Analysis.load(result_path) if result_path else self._analyzer(path, start=args.start, end=args.end)
        for source_path, media in (result_path, analysis.media), (args.corrections, labels and labels.media):
            if media and media.sha256 not in ("", provenance.sha256):
                raise InputError(f"{source_path.name} is about another file than {path.name}: their SHA-256 differ.")
        return ReportInputs(
            source=ReportMedia(path),
            analysis=analysis,
            provenance=provenance.to_dict(),
            corrected=labels.segments if labels else None,
            notes=args.notes,
            original=args.original and ReportMedia(args.original),
            comparison=args.original and deepfake_loc.compare(path, args.original).to_dict(),
            transcript=self._transcribe_if_available(path) if analysis.media.has_audio else None,
            custody=self._custody,
        )

    @cached_property
    def _analyzer(self) -> Analyzer:
        from deepfake_loc.analysis.pipeline import Analyzer

        return Analyzer(self._args.weights)

    @cached_property
    def _whisper_model(self) -> str | None:
        """The transcript model, or None if it is disabled or missing. That it is missing is printed once."""
        model = None if self._args.no_transcript else get_whisper_model()
        if model is None or self._args.download or is_downloaded(model):
            return model
        advice = "--download fetches it from huggingface.co, once."
        print(f"No transcript: {model} is not on this machine. {advice}", file=sys.stderr)
        return None

    def _transcribe_if_available(self, path: Path) -> Transcript | None:
        """Transcribe `path`. If the model is disabled, missing or fails, return None: the report is still useful."""
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        try:
            return transcribe(path, self._whisper_model) if self._whisper_model else None
        except InputError as error:
            print(f"No transcript: {error}", file=sys.stderr)
            return None


def _write_bundle(members: list[bundle.BundleFile], report_directory: Path) -> Path:
    """Write the bundle of `members` beside `report_directory`, and return its path. No earlier one is replaced."""
    path = _find_free_path(report_directory, bundle.BUNDLE_SUFFIX)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(bundle.stream_bundle(members))
    return path


def _find_free_path(report_directory: Path, suffix: str, content: bytes | None = None) -> Path:
    """Return `report_directory` with `suffix` for ".report", numbered from 2 until it is free or holds `content`."""
    stem = report_directory.name.removesuffix(_REPORT_SUFFIX)
    for number in count(1):
        path = report_directory.with_name(truncate_file_name(stem, f".{number}{suffix}" if number > 1 else suffix))
        if not os.path.lexists(path) or (content is not None and path.is_file() and path.read_bytes() == content):
            break
    return path
