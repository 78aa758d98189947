"""Finding the frames in which a face is out of focus. The models take a sudden blur for synthesis, so these are gaps.

A camera blurs the hair, the eyes and the background with the mouth. A generator leaves most of those as they were.
"""

import numpy as np
from scipy.ndimage import median_filter

from deepfake_loc.intervals import find_runs
from deepfake_loc.models.frontends.face_features import DETAIL_CHANNELS, LOG_ENERGY_GAIN, MAP_SIZE
from deepfake_loc.timeline import VIDEO_FRAME_RATE

OUT_OF_FOCUS_REASON = "The face and its surroundings are out of focus."

_CELL_Y, _CELL_X = (np.indices((MAP_SIZE, MAP_SIZE)) + 0.5) / MAP_SIZE - 0.5  # in crop sides from its centre
_REGIONS = (
    (np.abs(_CELL_X) > 0.33) | (_CELL_Y < -0.15),  # upper face and surroundings: all but the nose, mouth, jaw and neck
    np.hypot(_CELL_X / 0.42, _CELL_Y / 0.5) > 1,  # surroundings alone
    (np.abs(_CELL_X) < 0.22) & (_CELL_Y > 0) & (_CELL_Y < 0.35),  # mouth
)

# A drop is how far a region's sharpness lies below its moving median.
_REFERENCE_RADIUS_FRAMES = 5 * VIDEO_FRAME_RATE
_MIN_RUN_DROP = 0.2  # of the upper region, in every frame of a defocus
_MIN_DEFOCUS_DROP = 0.45  # of the upper region, in `_MIN_DEFOCUSED_FRAMES` of those frames
_MIN_DEFOCUSED_FRAMES = 4
_MIN_MOUTH_DROP = 0.2  # on average over those
_MIN_SURROUNDING_DROP_RATIO = 0.35  # to the mouth's drop


def measure_sharpness(maps: np.ndarray) -> np.ndarray:
    """Return the log energy of detail (3 regions, frames) in `FaceMapExtractor`'s `maps` (frames, 32, 32, 15).

    Only the half of a region's cells with the most coarse detail counts, since a plain wall shows nothing of the focus.
    """
    rows = []
    for cells in _REGIONS:
        fine, medium, coarse = np.moveaxis(maps[:, cells, DETAIL_CHANNELS] / np.float32(LOG_ENERGY_GAIN), 2, 0)
        rows.append(np.mean((fine + medium) / 2, 1, where=coarse >= np.median(coarse, 1, keepdims=True)))
    return np.array(rows)


def find_focused_frames(sharpness: np.ndarray) -> np.ndarray:
    """Return a mask of the frames of one face that are not out of focus, by the `sharpness` of `measure_sharpness`."""
    frame_count = sharpness.shape[1]
    window_size = 2 * min(frame_count, _REFERENCE_RADIUS_FRAMES) - 1
    upper_drops, surrounding_drops, mouth_drops = (median_filter(row, window_size) - row for row in sharpness)
    focused_mask = np.ones(frame_count, bool)
    for start, end in find_runs(upper_drops > _MIN_RUN_DROP):
        blurred_frames = start + np.flatnonzero(upper_drops[start:end] > _MIN_DEFOCUS_DROP)
        if len(blurred_frames) < _MIN_DEFOCUSED_FRAMES:
            continue
        mouth_drop, surrounding_drop = mouth_drops[blurred_frames].mean(), surrounding_drops[blurred_frames].mean()
        if mouth_drop > _MIN_MOUTH_DROP and surrounding_drop > _MIN_SURROUNDING_DROP_RATIO * mouth_drop:
            focused_mask[start:end] = False
    return focused_mask
