"""Run the models over a data set, with the product's postprocessing or with one paper's decoder."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from deepfake_loc.analysis.inside import Decoding, Inside
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.predictions import Prediction, merge_frame_scores

type Predictor = Callable[[Path], Prediction]

# Soft-NMS without a score threshold. Its default of 100 proposals is the most that AR counts.
_PAPER_DECODING = Decoding(threshold=0)


def load_predictor(decoder: str | None = None, weights: Path | None = None, device: str | None = None) -> Predictor:
    """Load the models, and return a function from a clip's path to its prediction.

    `decoder` is "hbmnet" or "t3tracer" for that model alone with its paper's decoder, or None for the product's
    calibrated postprocessing. `weights` and `device` are as for `analyze`.
    """
    if decoder is None:
        from deepfake_loc.analysis.pipeline import Analyzer

        analyzer = Analyzer(weights=weights, device=device)
        return lambda path: Prediction.from_analysis(analyzer(path))

    from deepfake_loc.analysis.inspector import Inspector

    decode = {"hbmnet": decode_hbmnet, "t3tracer": decode_t3tracer}[decoder]
    inspector = Inspector(weights, device)
    return lambda path: decode(inspector(path))


def decode_hbmnet(inside: Inside) -> Prediction:
    """Decode HBMNet's output as its paper does: boundary map cells scored by eq. 9, then Soft-NMS.

    This uses the audio-visual main stem of each face or, in a clip where it did not run, the branches that did.
    """
    branches = [name for name in inside.branches if name.startswith("fused")] or inside.branches
    proposals = [inside.hbmnet_proposals(branch, _PAPER_DECODING) for branch in branches]
    return _build_prediction(inside, proposals, [f"hbmnet.{branch}.frame" for branch in branches])


def decode_t3tracer(inside: Inside) -> Prediction:
    """Decode T3-Tracer's output as its paper does: the PRN's refined spans and scores, then Soft-NMS."""
    curve_names = ["t3tracer.frame"] if "t3tracer.frame" in inside.curves else []
    return _build_prediction(inside, [inside.tracer_proposals(_PAPER_DECODING)], curve_names)


def _build_prediction(inside: Inside, proposals: list[np.ndarray], curve_names: list[str]) -> Prediction:
    """Merge arrays of (score, start, end) `proposals`, best first, with the frame scores in `curve_names`.

    Without any curve the model did not run on the clip, and the prediction is inconclusive.
    """
    rows = np.concatenate([np.zeros((0, 3)), *proposals])
    rows = rows[rows[:, 0] > 0]  # cells that were not examined score 0
    return Prediction(
        proposals=rows[np.argsort(-rows[:, 0], kind="stable")],
        frames=merge_frame_scores((inside.curves[name] for name in curve_names), inside.duration),
        inconclusive=not curve_names,
        sha256=inside.about["sha256"],
    )


def predict_clips(
    clips: Sequence[LabelledClip], predict: Predictor, description: str = "Analysing"
) -> dict[str, Prediction]:
    """Return `predict(clip.path)` by clip name, under a progress bar titled `description`.

    A clip that cannot be decoded is named on stderr and gets an inconclusive prediction.
    """
    predictions = {}
    for clip in tqdm(clips, description, unit="clip", disable=None, leave=False):
        try:
            predictions[clip.name] = predict(clip.path)
        except InputError as error:
            tqdm.write(f"{clip.name}: {error}", sys.stderr)
            predictions[clip.name] = Prediction(inconclusive=True)
    return predictions
