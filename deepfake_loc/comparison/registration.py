"""Spatial registration of the reference with a query that may be cropped, scaled, padded or mirrored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from deepfake_loc.analysis.compare import Change

Box = tuple[float, float, float, float]

_MIN_INLIERS = 10
_MAX_KEYPOINTS = 500
_MAX_DISTANCE_RATIO = 0.75  # Lowe's ratio test
_MAX_ANISOTROPY = 3.5  # the condition number of a plausible transform
_DOWNSAMPLE_FACTOR = 1.5  # relative to the coarser clip; codecs differ less at a lower resolution
_MIN_CANVAS_SIDE_PIXELS = 16
_MIN_UNCROPPED_FRACTION = 0.96


class Keypoints(NamedTuple):
    positions: np.ndarray  # (points, 2), in pixels
    descriptors: np.ndarray  # (points, 128)


def create_scaling_matrix(source_size: tuple[int, int], target_size: tuple[int, int]) -> np.ndarray:
    """Return the (3, 3) transform from pixel centres in an image of `source_size` to those of `target_size`."""
    scale_x, scale_y = np.divide(target_size, source_size)
    return np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Registration:
    """An affine transform between the clips, and a canvas of the query's shape onto which both are warped."""

    matrix: np.ndarray  # (2, 3), from the query's pixels to the reference's
    query_size: tuple[int, int]  # width and height
    reference_size: tuple[int, int]
    canvas_size: tuple[int, int]

    @classmethod
    def from_matrix(
        cls,
        matrix: np.ndarray,
        query_size: tuple[int, int],
        reference_size: tuple[int, int],
        downsample_factor: float = _DOWNSAMPLE_FACTOR,
    ) -> Registration:
        """Return the registration by `matrix` whose canvas is `downsample_factor` times coarser than both clips."""
        scale = min(1, np.sqrt(abs(np.linalg.det(matrix[:, :2])))) / downsample_factor
        width, height = (max(_MIN_CANVAS_SIDE_PIXELS, round(side * scale)) for side in query_size)
        return cls(matrix, query_size, reference_size, (width, height))

    @cached_property
    def full_resolution(self) -> Registration:
        """The same transform, with a canvas at the resolution of the coarser clip."""
        return self.from_matrix(self.matrix, self.query_size, self.reference_size, downsample_factor=1)

    def warp_query(self, frame: np.ndarray) -> np.ndarray:
        """Return a `frame` of the query on the canvas, as float32."""
        return cv2.resize(frame, self.canvas_size, interpolation=cv2.INTER_AREA).astype(np.float32)

    def warp_reference(self, frame: np.ndarray) -> np.ndarray:
        """Return a `frame` of the reference on the canvas, antialiased, as float32."""
        matrix = self._canvas_to_reference
        stride = np.sqrt(abs(np.linalg.det(matrix[:, :2])))
        if stride > 1.2:
            frame = cv2.GaussianBlur(frame, (0, 0), 0.3 * stride)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(frame, matrix, self.canvas_size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return warped.astype(np.float32)

    @cached_property
    def valid_mask(self) -> np.ndarray:
        """True where the canvas shows the reference, at least 4 pixels from any edge."""
        ones = np.ones(self.reference_size[::-1], np.uint8)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        covered = cv2.warpAffine(ones, self._canvas_to_reference, self.canvas_size, flags=flags)
        return cv2.erode(covered, np.ones((9, 9), np.uint8), borderValue=(0,)).astype(bool)

    def project_box(self, box: Box) -> Box:
        """Map `box` (left, top, width, height in fractions of the reference) to canvas left, top, right and bottom."""
        corners = np.array([box[:2], np.add(box[:2], box[2:])]) * self.reference_size
        canvas_corners = cv2.transform(corners[None], cv2.invertAffineTransform(self._canvas_to_reference))[0]
        (left, top), (right, bottom) = np.sort(canvas_corners, 0)
        return left, top, right, bottom

    def refine(self, query_frame: np.ndarray, reference_frame: np.ndarray) -> Registration:
        """Return the registration fitted to sub-pixel accuracy, by ECC, on two greyscale frames that nearly match."""
        query_detail = extract_detail(self.warp_query(query_frame)).clip(-12, 12)
        reference_detail = extract_detail(self.warp_reference(reference_frame)).clip(-12, 12)
        identity = np.eye(2, 3, dtype=np.float32)
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3
        mask = self.valid_mask.astype(np.uint8)
        try:
            _, update = cv2.findTransformECC(
                query_detail, reference_detail, identity, cv2.MOTION_AFFINE, criteria, mask, 1
            )
        except cv2.error:  # the frames have too little in common
            return self
        canvas_to_reference = self._canvas_to_reference @ np.vstack([update, [0, 0, 1]])
        return replace(self, matrix=canvas_to_reference @ np.linalg.inv(self._canvas_to_query))

    def describe_changes(self) -> list[Change]:
        """Return the mirroring, cropping and padding that the transform implies, which are not edits."""
        changes = []
        if np.linalg.det(self.matrix[:, :2]) < 0:
            changes.append(Change("mirrored", "visual", "The video is mirrored."))
        left, top, right, bottom = self.project_box((0, 0, 1, 1))
        width, height = self.canvas_size
        overlap_area = (min(right, width) - max(left, 0)) * (min(bottom, height) - max(top, 0))
        shown = float(overlap_area / ((right - left) * (bottom - top)))
        if shown < _MIN_UNCROPPED_FRACTION:
            changes.append(Change("cropped", "visual", f"It shows {shown:.0%} of the original's frame.", shown))
        filled = float(overlap_area / (width * height))
        if filled < _MIN_UNCROPPED_FRACTION:
            changes.append(Change("padded", "visual", f"The original fills {filled:.0%} of its frame.", filled))
        return changes

    @cached_property
    def _canvas_to_query(self) -> np.ndarray:
        return create_scaling_matrix(self.canvas_size, self.query_size)

    @cached_property
    def _canvas_to_reference(self) -> np.ndarray:
        return self.matrix @ self._canvas_to_query


def extract_detail(image: np.ndarray) -> np.ndarray:
    """Band-pass filter a float `image`, keeping edges and removing grain and illumination."""
    return cv2.GaussianBlur(image, (5, 5), 0.9) - cv2.blur(image, (9, 9))


def detect_keypoints(frame: np.ndarray) -> Keypoints:
    """Return the SIFT keypoints of a greyscale `frame`."""
    points, descriptors = cv2.SIFT.create(_MAX_KEYPOINTS, contrastThreshold=0.015).detectAndCompute(frame, None)
    return Keypoints(np.array([point.pt for point in points], np.float32), descriptors)


def detect_keypoints_with_mirror(frame: np.ndarray) -> list[Keypoints]:
    """Return the keypoints of a greyscale `frame` and of its mirror image, both in the frame's coordinates."""
    mirrored = detect_keypoints(cv2.flip(frame, 1))
    positions = mirrored.positions.reshape(-1, 2) * [-1, 1] + [frame.shape[1] - 1, 0]
    return [detect_keypoints(frame), Keypoints(positions, mirrored.descriptors)]


def estimate_affine(query_variants: list[Keypoints], reference: Keypoints) -> tuple[int, np.ndarray | None]:
    """Return the RANSAC inlier count and the (2, 3) query-to-reference matrix of the best of `query_variants`.

    The result is (0, None) if no variant has a plausible transform onto the `reference` keypoints.
    """
    best_count, best_matrix = 0, None
    for query in query_variants:
        if min(len(query.positions), len(reference.positions)) < _MIN_INLIERS:
            continue
        neighbours = cv2.BFMatcher().knnMatch(query.descriptors, reference.descriptors, k=2)
        query_by_reference = {
            nearest.trainIdx: nearest.queryIdx
            for nearest, second in neighbours
            if nearest.distance < _MAX_DISTANCE_RATIO * second.distance
        }
        if len(query_by_reference) < _MIN_INLIERS:
            continue
        query_points = query.positions[list(query_by_reference.values())].astype(np.float32)
        reference_points = reference.positions[list(query_by_reference)]
        matrix, is_inlier = cv2.estimateAffine2D(query_points, reference_points, ransacReprojThreshold=2)
        is_plausible = matrix is not None and np.linalg.cond(matrix[:, :2]) < _MAX_ANISOTROPY
        if is_plausible and is_inlier.sum() >= max(_MIN_INLIERS, best_count + 1):
            best_count, best_matrix = int(is_inlier.sum()), matrix
    return best_count, best_matrix
