"""A clip's ground truth and the systems' predictions for it, from checkpoints, the data set and added files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np
from fastapi import Depends
from pydantic import BaseModel

from deepfake_loc.analysis.inside import (
    Inside,
    select_rows_in_range,
    select_top_rows,
)
from deepfake_loc.evaluation import frame_scores
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.datasets import has_media
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.study import Study
from deepfake_loc.files import compute_sha256
from deepfake_loc.store import Clip
from deepfake_loc.store.arrays import max_pool_range
from deepfake_loc.store.research import DatasetLink, ResearchFiles
from deepfake_loc.timeline import Curve, Segment, to_json_values
from deepfake_loc.ui.dependencies import AppServices, OwnClip, Services

_MAX_ROWS_PER_LANE = 1000
_MAX_CURVE_POINTS = 2000

Rows = list[list[float | None]]  # each a score, a start and an end


class LaneCurve(BaseModel):
    """Fake probabilities at `rate` frames per second from `start` seconds. A frame without a score is null."""

    rate: float
    start: float
    values: list[float | None]


class SystemLane(BaseModel):
    name: str
    findings: Rows
    proposals: Rows
    curve: LaneCurve | None  # of a system that gives per-frame scores


@dataclass(frozen=True)
class DatasetEntry:
    """One clip of the data set, with each system's prediction for it."""

    clip: LabelledClip
    predictions: dict[str, Prediction]


def find_dataset_entry(study: Study, link: DatasetLink) -> DatasetEntry | None:
    """Return the clip of `study` that `link` names, with findings at the link's threshold, or None.

    The name is only compared with those in the labels, and never made into a path.
    """
    for index, labelled_clip in enumerate(study.dataset.clips):
        if labelled_clip.name == link.clip_name:
            predictions = {}
            for system, aligned_predictions in study.systems.items():
                prediction = (aligned_predictions[index] or Prediction()).decode(link.threshold, labelled_clip.duration)
                predictions[system] = replace(prediction, findings=prediction.get_findings(link.threshold))
            return DatasetEntry(labelled_clip, predictions)
    return None


@lru_cache(64)
def _find_verified_entry(study: Study, link: DatasetLink, sha256: str) -> DatasetEntry | None:
    """Return `find_dataset_entry(study, link)` if its media has this `sha256`: another data set may reuse the name."""
    entry = find_dataset_entry(study, link)
    return entry if entry and has_media(entry.clip) and compute_sha256(entry.clip.path) == sha256 else None


def _get_linked_entry(clip: OwnClip, services: Services) -> DatasetEntry | None:
    """Return the entry of the app's data set from which `clip` was opened, or None."""
    link = ResearchFiles(clip).get_dataset_link()
    return _find_verified_entry(services.study, link, clip.sha256) if link and services.study else None


LinkedEntry = Annotated[DatasetEntry | None, Depends(_get_linked_entry)]


def build_system_lanes(
    systems: Mapping[str, Prediction], threshold: float, start: float, end: float
) -> list[SystemLane]:
    """Return each system's findings, and its proposals from `threshold`, between `start` and `end` seconds."""

    def select_visible_rows(rows: np.ndarray) -> Rows:
        return to_json_values(select_top_rows(select_rows_in_range(rows, start, end), _MAX_ROWS_PER_LANE))

    return [
        SystemLane(
            name=name,
            findings=select_visible_rows(prediction.get_findings(threshold)),
            proposals=select_visible_rows(prediction.proposals[prediction.proposals[:, 0] >= threshold]),
            curve=_build_lane_curve(prediction.logits, start, end) if prediction.logits else None,
        )
        for name, prediction in systems.items()
    ]


def collect_systems(clip: Clip, entry: DatasetEntry | None) -> dict[str, Prediction]:
    """Return the clip's lanes by name: the calibrated checkpoints, the systems of `entry`, and the added files."""
    research_files = ResearchFiles(clip)
    systems = {}
    for name, key in research_files.get_checkpoints().items():
        rows = Inside.load(research_files.get_archive_path(key), arrays=False).spans
        if "findings" in rows:
            systems[name] = Prediction(rows["proposals"], rows["findings"])
    for name, prediction in entry.predictions.items() if entry else ():
        systems[f"{name} (data set)" if name in systems else name] = prediction
    for name, (proposals, findings, logits) in research_files.read_systems().items():
        systems[f"{name} (file)" if name in systems else name] = Prediction(proposals, findings, logits=logits)
    return systems


def find_truth(services: AppServices, clip: Clip, entry: DatasetEntry | None) -> list[Segment] | None:
    """Return the clip's fake segments from an added file, else from `entry`, else from an example; None if unknown."""
    if (added_truth := ResearchFiles(clip).get_truth()) is not None:
        return added_truth
    if entry:
        return entry.clip.segments
    example = services.examples.get(clip.sha256)
    return example.fakes if example else None


def _build_lane_curve(logits: Curve, start: float, end: float) -> LaneCurve:
    """Return the probabilities of `logits` between `start` and `end` seconds, max-pooled if there are many."""
    pooled = max_pool_range(logits, start, end, _MAX_CURVE_POINTS)
    values = to_json_values(frame_scores.compute_probabilities(pooled.values))
    return LaneCurve(rate=pooled.rate, start=pooled.start, values=values)
