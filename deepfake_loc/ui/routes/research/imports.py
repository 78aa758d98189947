"""Files of ground truth and of predictions that the visitor adds to a clip."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from deepfake_loc.analysis.inside import (
    MAX_CANDIDATES,
    select_top_rows,
)
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation import frame_scores, score_files
from deepfake_loc.evaluation.predictions import Prediction, convert_frame_scores, match_predictions, parse_proposals
from deepfake_loc.evaluation.scoring import DEFAULT_THRESHOLD
from deepfake_loc.labels import LabelMap, read_label_sets
from deepfake_loc.labels.reading import check_estimated_label_count, error_location, read_json
from deepfake_loc.store import Clip, Store
from deepfake_loc.store.research import ResearchFiles
from deepfake_loc.timeline import segments_to_rows
from deepfake_loc.ui.dependencies import OwnClip, Services
from deepfake_loc.ui.errors import ApiError
from deepfake_loc.ui.routes.research.systems import (
    collect_systems,
)
from deepfake_loc.ui.transfers import (
    MAX_CLIP_NAME_LENGTH,
    FileName,
    QueryLabelMap,
    receive_label_file,
)

router = APIRouter()

_MAX_SYSTEM_COUNT = 24  # lanes of one clip
_MAX_ARRAY_BYTES = 200 * 10**6  # of an uploaded archive, uncompressed
_END_TOLERANCE_SECONDS = 1  # systems that pad a clip predict a little past its end
_LABEL_DOCUMENT_KEYS = frozenset({"segments", "clips", "file", "data"})  # which a `prediction.json` lacks

UnitsPerSecond = Annotated[float, Query(gt=0, allow_inf_nan=False)]


class AddedSystem(BaseModel):
    name: str


async def _parse_score_format(
    rate: Annotated[float | None, Query(gt=0, allow_inf_nan=False)] = None,
    classes: str = "",
    scale: score_files.ScoreScale | None = None,
) -> score_files.ScoreFormat:
    """Parse the query's description of per-frame scores, as the `--score-*` options of `evaluate` give it."""
    return score_files.ScoreFormat(rate, score_files.parse_classes(classes) if classes else None, scale)


@router.post("/truth")
async def add_truth(
    request: Request,
    name: FileName,
    label_map: QueryLabelMap,
    clip: OwnClip,
    services: Services,
    fps: UnitsPerSecond = 1,
) -> None:
    """Take the clip's ground truth from the label file in the body, whose times are in units of 1 / `fps` seconds."""
    label_sets = await receive_label_file(request, services.store, name, partial(read_label_sets, label_map=label_map))
    labels = _select_for_clip(clip, [(labels.name, labels) for labels in label_sets], name)
    if labels.is_undecided:
        raise InputError(f"{name} says that nobody has judged this clip.")
    if labels.status == "has_fakes" and not labels.segments:
        raise InputError(f"{name} says that this clip has fakes, but gives no times.")
    segments = [replace(segment, start=segment.start / fps, end=segment.end / fps) for segment in labels.segments]
    rows = segments_to_rows(segments)
    await run_in_threadpool(_check_time_range, services.store, clip, Prediction(rows, rows), name)
    await run_in_threadpool(ResearchFiles(clip).set_truth, segments)


@router.post("/systems")
async def add_system(
    request: Request,
    name: FileName,
    label_map: QueryLabelMap,
    clip: OwnClip,
    services: Services,
    score_format: Annotated[score_files.ScoreFormat, Depends(_parse_score_format)],
    fps: UnitsPerSecond = 1,
) -> AddedSystem:
    """Add a lane from the body: per-frame scores, or a result, label file or `prediction.json` in 1 / `fps` seconds."""
    read_file = partial(_read_predictions, name, label_map, score_format)
    prediction = _select_for_clip(clip, await receive_label_file(request, services.store, name, read_file), name)
    if prediction.logits:
        media = await run_in_threadpool(services.store.get_media, clip)
        duration = media.duration if media else None
        if duration and (mismatch := frame_scores.describe_length_mismatch(prediction.logits, duration)):
            detail = f"{name}: {mismatch}. Is the rate wrong, or are these another clip's scores?"
            raise ApiError(400, "wrong_score_length", detail)
        prediction = await run_in_threadpool(prediction.decode, DEFAULT_THRESHOLD, duration)
    else:
        row_scale = np.array([1, fps, fps])
        proposals = select_top_rows(prediction.proposals, MAX_CANDIDATES) / row_scale
        prediction = Prediction(proposals, prediction.get_findings(DEFAULT_THRESHOLD) / row_scale)
        await run_in_threadpool(_check_time_range, services.store, clip, prediction, name)
    if len(await run_in_threadpool(collect_systems, clip, None)) >= _MAX_SYSTEM_COUNT:
        raise InputError(f"A clip can have {_MAX_SYSTEM_COUNT} lanes. Remove those that you added first.")
    return AddedSystem(
        name=await run_in_threadpool(ResearchFiles(clip).add_system, name[-MAX_CLIP_NAME_LENGTH:], prediction)
    )


@router.delete("/added")
def remove_added_files(clip: OwnClip) -> None:
    """Remove the ground truth and the lanes that were added from files. The data set's stay."""
    ResearchFiles(clip).remove_added_files()


def _read_predictions(
    file_name: str, label_map: LabelMap | None, score_format: score_files.ScoreFormat, path: Path
) -> list[tuple[str, Prediction]]:
    """Return the clip names and predictions in the upload at `path`, which the user calls `file_name`.

    Every segment of a result, or of labels reviewed as having fakes, is a finding. Other rows are only proposals.
    """
    document = None
    with error_location(path.name):
        if file_name.lower().endswith(score_files.NUMPY_SUFFIXES) or score_files.holds_numpy_files(path):
            return _convert_arrays(score_files.read_numpy_file(path, "", _MAX_ARRAY_BYTES), score_format, file_name)
        if path.suffix == ".json":
            check_estimated_label_count(path)
            document = read_json(path)
            if score_files.holds_frame_scores(document):
                return _convert_arrays(score_files.extract_score_arrays(document, ""), score_format, file_name)
            if isinstance(document, dict) and _LABEL_DOCUMENT_KEYS.isdisjoint(document):
                return list(parse_proposals(document).items())
    is_result = isinstance(document, dict) and "verdict" in document
    predictions = []
    for labels in read_label_sets(path, label_map):
        rows = segments_to_rows(labels.segments)
        findings = rows if is_result or labels.status == "has_fakes" else None
        predictions.append((labels.name, Prediction(rows, findings)))
    return predictions


def _convert_arrays(
    arrays: Iterable[score_files.ScoreArray], score_format: score_files.ScoreFormat, file_name: str
) -> list[tuple[str, Prediction]]:
    """Return the clip name and prediction of each of `arrays`, or raise 400 with what the page has to ask for."""
    try:
        return list(convert_frame_scores(arrays, score_format).items())
    except frame_scores.UnknownScoreFormatError as error:
        detail = f"{file_name} holds per-frame scores, and does not state their {' or '.join(error.missing_fields)}."
        fields = {"missing": error.missing_fields, "columns": error.column_count}
        raise ApiError(400, "unknown_score_format", detail, **fields) from error


def _select_for_clip[T](clip: Clip, named_items: list[tuple[str, T]], file_name: str) -> T:
    """Return the one item whose clip name matches `clip`, or raise InputError. A file that names no clip matches."""
    matched_name: str | None = ""
    names = {name: name for name, _ in named_items}
    if list(names) != [""]:
        (matched_name,) = match_predictions([clip.name], names)
    matches = [item for name, item in named_items if name == matched_name]
    if not matches:
        raise InputError(f"{file_name} has nothing for {clip.name}. It has {next(iter(names), 'no clips')}.")
    if len(matches) > 1:
        raise InputError(f"{file_name} has {len(matches)} sets of labels for {clip.name}, and one is needed.")
    return matches[0]


def _check_time_range(store: Store, clip: Clip, prediction: Prediction, file_name: str) -> None:
    """Raise 400 if a finding ends after `clip`, or every proposal starts after it, as with frames or milliseconds."""
    media = store.get_media(clip)
    if media is None or not media.duration or not len(prediction.proposals):
        return
    has_late_finding = (
        prediction.get_findings(DEFAULT_THRESHOLD)[:, 2] > media.duration + _END_TOLERANCE_SECONDS
    ).any()
    if has_late_finding or prediction.proposals[:, 1].min() > media.duration:
        raise ApiError(
            400,
            "times_out_of_range",
            f"The times in {file_name} run to {prediction.proposals[:, 2].max():g}, and the clip ends at "
            f"{media.duration:.2f} s. Are they frames or milliseconds, or those of another clip?",
        )
