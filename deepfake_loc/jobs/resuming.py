"""The task of a batch's worker process: reuse a clip's saved result if it is valid, or else analyse the clip."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from deepfake_loc import __version__
from deepfake_loc.analysis.passage import resolve_passage
from deepfake_loc.analysis.pipeline import Analyzer
from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_sha256
from deepfake_loc.jobs.batch_messages import BatchJob, Outcome
from deepfake_loc.jobs.worker import ProgressCallback, Task
from deepfake_loc.models.checkpoint import resolve_weights_path
from deepfake_loc.output_directory import check_output_path, prepare_output_path
from deepfake_loc.reporting.batch_rows import describe_analysis
from deepfake_loc.timeline import Analysis


def load_batch_task(weights: Path | None, device: str | None) -> Task:
    """Load `weights` onto `device`, and return a task that turns a `BatchJob` into an `Outcome`."""
    analyzer = Analyzer(weights, device)
    model_identity = {"version": __version__, "weights_sha256": compute_sha256(resolve_weights_path(weights))}
    return partial(_analyze_or_reuse, analyzer, model_identity)


def _analyze_or_reuse(
    analyzer: Analyzer, model_identity: dict[str, str], job: BatchJob, report_progress: ProgressCallback
) -> Outcome:
    """Ensure that `job.result_path` holds the result for `job.clip_path` from the model with `model_identity`."""
    if job.clip_path.is_dir():
        raise InputError("The directory holds no audio or video files.")
    if saved := _load_reusable_result(job, model_identity):
        return build_outcome(saved, reused=True)
    check_output_path(job.result_path, "result")
    analysis = analyzer(
        job.clip_path, lambda progress: report_progress(progress.seconds, progress.total), start=job.start, end=job.end
    )
    kept_path = prepare_output_path(job.result_path, "result", analysis.media.sha256, passage=analysis.passage)
    analysis.save(job.result_path)
    return build_outcome(analysis, kept_path=kept_path)


def _load_reusable_result(job: BatchJob, model_identity: dict[str, str]) -> Analysis | None:
    """Return the saved result of `job` if it is complete and matches its SHA-256, its passage and `model_identity`."""
    if all(path.is_file() for path in (job.clip_path, job.result_path, job.result_path.with_suffix(".npz"))):
        with suppress(Exception):  # NumPy and zipfile raise many types of error for a corrupt archive
            saved = Analysis.load(job.result_path)  # this verifies the checksum of each array
            is_whole_clip = job.start is None and job.end is None
            passage = None if is_whole_clip else resolve_passage(job.start, job.end, "", saved.media.duration)
            is_same_job = model_identity.items() <= saved.model.items() and saved.passage == passage
            if is_same_job and saved.media.sha256 == compute_sha256(job.clip_path):
                return saved
    return None


def build_outcome(analysis: Analysis, reused: bool = False, kept_path: Path | None = None) -> Outcome:
    """Return the outcome of a job whose result is `analysis`."""
    message, summary_row = describe_analysis(analysis)
    return Outcome(message, reused=reused, summary_row=summary_row, kept_path=kept_path)
