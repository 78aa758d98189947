"""What the editor offers an annotator from an analysis: proposals, and boundary times to snap to."""

import numpy as np

from deepfake_loc.intervals import compute_iou
from deepfake_loc.timeline import Analysis, Curve, Segment

_MIN_PEAK_PROBABILITY = 0.2


def is_pending_proposal(segment: Segment) -> bool:
    """Return whether `segment` is the model's and nobody has accepted it."""
    return segment.origin == "model" and not segment.author


def select_proposals(analysis: Analysis, threshold: float) -> list[Segment]:
    """Return the findings and proposals that score at least `threshold`, in time order.

    A proposal that overlaps a finding or a better proposal on its track is dropped.
    """
    selected = [finding for finding in analysis.segments if (finding.score or 0) >= threshold]
    for proposal in analysis.proposals:
        if (proposal.score or 0) < threshold:
            continue
        same_track = (other for other in selected if other.track in (proposal.track, "both"))
        if not any(compute_iou((proposal.start, proposal.end), (other.start, other.end)) for other in same_track):
            selected.append(proposal)
    return sorted(selected, key=lambda segment: segment.start)


def find_peak_times(curve: Curve, edge: str) -> list[float]:
    """Return the times in seconds of the local maxima of a boundary probability `curve`.

    `edge` is "start" or "end". An end curve peaks on a fake's last frame, so its times are those frames' ends.
    """
    padded = np.pad(np.nan_to_num(curve.values), 1)
    values = padded[1:-1]
    is_peak = (values >= _MIN_PEAK_PROBABILITY) & (values > padded[:-2]) & (values >= padded[2:])
    frame_indices = np.flatnonzero(is_peak) + (edge == "end")
    return (curve.start + frame_indices / curve.rate).round(3).tolist()
