import math

import numpy as np
import pytest

from deepfake_loc.evaluation import frames, matching
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.metrics import auc, average_precision, average_recall, equal_error_rate
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.scoring import Scorer
from deepfake_loc.timeline import Segment, segments_to_rows


def generate_clips(seed, count=25):
    rng = np.random.default_rng(seed)
    truths, proposals = [], []
    for _ in range(count):
        spans = rng.integers([20, 20], [400, 90], (rng.integers(4), 2)).cumsum(axis=1)
        others = rng.integers([0, 1], [500, 200], (rng.integers(6), 2)).cumsum(axis=1)
        near = [spans + rng.integers(-9, 10, spans.shape) for _ in range(2)]
        truths.append([Segment(*span) for span in (spans / 100).tolist()])
        proposals.append([Segment(*span, rng.random()) for span in (np.concatenate([others, *near]) / 100).tolist()])
    return truths, proposals


def create_scorer(truths, proposals, **options):
    clips = [LabelledClip(None, str(index), segments, duration=5.31) for index, segments in enumerate(truths)]
    return Scorer(clips, [Prediction(segments_to_rows(segments)) for segments in proposals], **options)


def compute_reference_ap(truths, proposals, iou):
    unmatched, hits = [list(clip) for clip in truths], []
    for clip, proposal in sorted(((c, p) for c, row in enumerate(proposals) for p in row), key=lambda x: -x[1].score):
        best = max(unmatched[clip], key=proposal.iou, default=None)
        hits.append(best is not None and proposal.iou(best) >= iou - 1e-9)
        if hits[-1]:
            unmatched[clip].remove(best)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / sum(map(len, truths))


@pytest.mark.parametrize("seed", range(5))
def test_ap_and_ar_match_reference_loops(seed, monkeypatch):
    monkeypatch.setattr(matching, "_MAX_PAIRS_PER_BLOCK", 40)
    truths, proposals = generate_clips(seed)
    for iou in (0.1, 0.5, 0.9):
        assert average_precision(truths, proposals, iou) == pytest.approx(compute_reference_ap(truths, proposals, iou))
    recalled = [
        any(truth.iou(p) >= iou - 1e-9 for p in sorted(row, key=lambda p: -p.score)[:3])
        for clip, row in zip(truths, proposals, strict=True)
        for truth in clip
        for iou in matching.IOU_THRESHOLDS
    ]
    assert average_recall(truths, proposals, 3) == pytest.approx(np.mean(recalled))


def test_average_precision_accepts_iou_at_threshold_and_rejects_duplicates():
    proposals = [[Segment(0.1, 0.2, 0.9), Segment(0.1, 0.3, 0.8)], [Segment(1, 2, 0.7)]]
    assert average_precision([[Segment(0.1, 0.3)], [Segment(1, 2)]], proposals, 0.5) == pytest.approx((1 + 2 / 3) / 2)


def test_metrics_are_nan_when_undefined():
    assert math.isnan(average_precision([[]], [[Segment(1, 2, 0.5)]], 0.5))
    assert math.isnan(equal_error_rate(np.zeros(3), np.arange(3)))
    assert average_precision([[Segment(1, 2)]], [[]], 0.5) == 0


@pytest.mark.parametrize(
    ("score", "expected"),
    [([1, 2, 3, 4, 5, 6], 0), ([6, 5, 4, 3, 2, 1], 1), ([1] * 6, 0.5), ([1, 2, 4, 3, 5, 6], 1 / 3)],
)
def test_equal_error_rate_of_known_rankings(score, expected):
    assert equal_error_rate(np.array([0, 0, 0, 1, 1, 1]), np.array(score)) == pytest.approx(expected)


def test_auc_matches_pair_count_and_weights_match_repeats():
    rng = np.random.default_rng(0)
    truth, weight = rng.random(200) < 0.3, rng.integers(0, 4, 200)
    score = (truth + rng.normal(size=200)).round(1)
    assert auc(truth, score) == pytest.approx((1 + np.sign(score[truth, None] - score[~truth]).mean()) / 2)
    repeated = equal_error_rate(truth.repeat(weight), score.repeat(weight))
    assert equal_error_rate(truth, score, weight) == pytest.approx(repeated)


def compute_reference_frames(clips, ms):
    """The best score that touches each frame of clips of 5.31 s, or -1."""
    return np.array(
        [
            max((s.score or 1 for s in clip if round(s.start * 1000) < end and round(s.end * 1000) > start), default=-1)
            for clip in clips
            for start, end in ((start, min(start + ms, 5320)) for start in range(0, 5310, ms))
        ]
    )


def test_frame_metrics_match_reference_loops(monkeypatch):
    monkeypatch.setattr(frames, "_MAX_FRAMES_PER_BLOCK", 1000)
    truths, proposals = generate_clips(1, 12)
    metrics = create_scorer(truths, proposals).compute_metrics()
    for ms in frames.RESOLUTIONS_MS:
        expected = equal_error_rate(compute_reference_frames(truths, ms) > 0, compute_reference_frames(proposals, ms))
        assert metrics["frame_eer"][str(ms)] == pytest.approx(expected)
    fake, score = compute_reference_frames(truths, 20) > 0, compute_reference_frames(proposals, 20)
    precision, recall = fake[score >= 0.5].mean(), (score[fake] >= 0.5).mean()
    assert metrics["frame"] == pytest.approx(
        {
            "auc": auc(fake, score),
            "fnr": 1 - recall,
            "fpr": (score[~fake] >= 0.5).mean(),
            "precision": precision,
            "recall": recall,
            "f1": 2 / (1 / precision + 1 / recall),
        }
    )


def test_frame_eer_includes_the_last_partial_frame():
    last = [[Segment(5.27, 5.31, 0.9)]]
    assert set(create_scorer(last, last).compute_metrics()["frame_eer"].values()) == {0}


@pytest.mark.parametrize("official", [False, True])
def test_scorer_weights_match_repeated_clips(official):
    truths, proposals = generate_clips(2)
    weights = np.random.default_rng(0).integers(0, 3, len(truths))
    indices = np.repeat(range(len(truths)), weights)
    weighted = create_scorer(truths, proposals, official=official).compute_metrics(weights * 1.0)
    repeated = create_scorer(
        [truths[i] for i in indices], [proposals[i] for i in indices], official=official
    ).compute_metrics()
    for key in ("ap", "ar", "frame", "clip"):
        assert weighted[key] == pytest.approx(repeated[key])


def test_confidence_intervals_narrow_with_more_people_only():
    def get_interval_width(scorer):
        low, high = scorer.compute_confidence_intervals(60)["map"]
        assert low < scorer.compute_metrics()["map"] < high
        return high - low

    truths, proposals = generate_clips(3)
    base_width = get_interval_width(create_scorer(truths, proposals))
    assert get_interval_width(create_scorer(truths * 9, proposals * 9)) < base_width / 2
    clips = [LabelledClip(None, str(i), segments, person=str(i % 25)) for i, segments in enumerate(truths * 9)]
    assert get_interval_width(
        Scorer(clips, [Prediction(segments_to_rows(row)) for row in proposals * 9])
    ) == pytest.approx(base_width)
