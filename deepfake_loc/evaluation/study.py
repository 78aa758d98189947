"""Compare several systems' predictions on one data set."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import Dataset
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.predictions import Prediction, check_time_unit, read_predictions
from deepfake_loc.evaluation.score_files import ScoreFormat
from deepfake_loc.evaluation.scoring import DEFAULT_THRESHOLD, Scorer, fill_durations
from deepfake_loc.evaluation.subsets import select_clips
from deepfake_loc.evaluation.summary import AlignedPredictions, align_predictions, build_summary
from deepfake_loc.labels import LabelMap
from deepfake_loc.labels.reading import error_location


class Study:
    """A `dataset` with `predictions` by system name and clip name. All systems are scored on the same frames.

    `systems[name]` has a prediction or None for each clip. `scorers(official, threshold)` and
    `outcomes(official, threshold)` return each system's `Scorer` and summary, and cache recent calls.
    """

    def __init__(self, dataset: Dataset, predictions: Mapping[str, dict[str, Prediction]]) -> None:
        self._aligned: dict[str, AlignedPredictions] = {}
        for name, system_predictions in predictions.items():
            with error_location(name):
                self._aligned[name] = align_predictions(dataset.clips, system_predictions)
        self.systems = {name: aligned.predictions for name, aligned in self._aligned.items()}
        self.dataset = replace(dataset, clips=fill_durations(dataset.clips, list(self.systems.values())))
        for name, aligned in self._aligned.items():
            with error_location(name):
                check_time_unit(aligned.fill_missing(), [clip.duration for clip in self.dataset.clips])
        self.scorers = lru_cache(maxsize=1)(self._create_scorers)
        self.outcomes = lru_cache(maxsize=8)(self._build_summaries)

    @classmethod
    def read(
        cls,
        labels: str | Path,
        predictions: Mapping[str, str | Path],
        split: str | None = None,
        fps: float = 1,
        label_map: LabelMap | None = None,
        score_formats: Mapping[str, ScoreFormat] | None = None,
    ) -> Study:
        """Read the data set at `labels` and each system's `predictions` path. Clips without media are included.

        `split`, `fps` and `label_map` are the options of `deepfake-loc evaluate`. `score_formats` says, by system
        name, what files of per-frame scores do not state.
        """
        dataset = read_dataset(labels, need_media=False, label_map=label_map)
        if not dataset.has_labels:
            raise InputError(f"{Path(labels).name} lists clips without labels.")
        dataset = replace(dataset, clips=select_clips(dataset.clips, split))
        formats = score_formats or {}
        systems = {
            name: read_predictions(path, fps, label_map, formats.get(name)) for name, path in predictions.items()
        }
        return cls(dataset, systems)

    def _create_scorers(self, official: bool = False, threshold: float = DEFAULT_THRESHOLD) -> dict[str, Scorer]:
        """Return a `Scorer` with `official` and `threshold` for each system."""
        return {
            name: Scorer(self.dataset.clips, aligned.fill_missing(), official, threshold)
            for name, aligned in self._aligned.items()
        }

    def _build_summaries(
        self, official: bool = False, threshold: float = DEFAULT_THRESHOLD
    ) -> dict[str, dict[str, Any]]:
        """Return for each system what `evaluate` returns with `official` and `threshold`."""
        scorers = self.scorers(official, threshold)
        return {name: build_summary(self.dataset, aligned, scorers[name]) for name, aligned in self._aligned.items()}
