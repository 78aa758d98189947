"""Ranges of a clip, for the Check and Annotate pages alike: its playable file, arrays, thumbnails and boundary maps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import cv2
import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from deepfake_loc.figures.boundary_map import plot_boundary_map
from deepfake_loc.media.container import MAX_DURATION_SECONDS
from deepfake_loc.store import Clip
from deepfake_loc.store.arrays import ArrayStore, max_pool_range
from deepfake_loc.timeline import Curve
from deepfake_loc.ui.dependencies import CurrentAnnotator, OwnClip, ProjectClip, Services
from deepfake_loc.ui.transfers import build_figure_response

Seconds = Annotated[float, Query(ge=0, le=2 * MAX_DURATION_SECONDS)]
ColumnCount = Annotated[int, Query(ge=1, le=8192)]
ThumbnailIndices = Annotated[str, Path(pattern=r"^[0-9]{1,9}(,[0-9]{1,9}){0,63}$")]  # up to 64

_MAP_COLUMN_COUNT = 256  # no more than the plot has pixels, or a peak could fall between two


class ArrayLayout(BaseModel):
    """What a page needs in order to request a range of an array."""

    rate: float  # frames a second
    start: float
    end: float
    shape: tuple[int, ...]  # of one frame


@dataclass(frozen=True)
class ArrayView:
    """The arrays that a visitor may read. A blind annotator gets the previews, and no model output."""

    arrays: ArrayStore
    is_blind: bool = False

    def list_layouts(self) -> dict[str, ArrayLayout]:
        return {
            name: ArrayLayout(rate=curve.rate, start=curve.start, end=curve.end, shape=curve.values.shape[:-1])
            for name, curve in self.arrays.read_all().items()
            if self._is_visible(name)
        }

    def read_curve(self, name: str, allowed_ndims: tuple[int, ...]) -> Curve:
        """Return the array `name`, or raise 404 if it is missing, hidden, or has another number of dimensions."""
        curve = self.arrays.read(name) if self._is_visible(name) else None
        if curve is None or curve.values.ndim not in allowed_ndims:
            raise HTTPException(404, "This clip has no such array.")
        return curve

    def build_range_response(self, name: str, start: float, end: float, columns: int) -> Response:
        """Return the array `name` from `start` to `end` seconds, max-pooled to about `columns` frames or fewer.

        The body is row-major uint8 or little-endian float32, and the `x-` headers give its time base and type.
        """
        curve = max_pool_range(self.read_curve(name, allowed_ndims=(1, 2)), start, end, columns)
        values = curve.values if curve.values.dtype == np.uint8 else curve.values.astype("<f4")
        layout = {"rate": curve.rate, "start": curve.start, "frames": values.shape[-1], "type": values.dtype.name}
        headers = {f"x-{key}": str(value) for key, value in layout.items()}
        return Response(values.tobytes(), headers=headers, media_type="application/octet-stream")

    def _is_visible(self, name: str) -> bool:
        return not self.is_blind or name.startswith("preview.")


@dataclass(frozen=True)
class _ClipAccess:
    clip: Clip
    view: ArrayView


async def _authorize_own_clip(clip: OwnClip) -> _ClipAccess:
    return _ClipAccess(clip, ArrayView(clip.arrays))


async def _authorize_project_clip(clip: ProjectClip, annotator: CurrentAnnotator) -> _ClipAccess:
    return _ClipAccess(clip, ArrayView(clip.arrays, annotator.blind))


def _create_router(authorize: Callable[..., Any]) -> APIRouter:
    """Return the range routes of one clip, which the dependency `authorize` resolves to a _ClipAccess."""
    clip_router = APIRouter()
    authorization = Depends(authorize)

    @clip_router.get("/media/{name}")
    def get_playable_file(name: str, access: Annotated[_ClipAccess, authorization], services: Services) -> Response:
        """Serve the file that the clip's preview names, and no other. Range requests are supported."""
        if name != services.store.get_results(access.clip).get("preview", {}).get("playable"):
            raise HTTPException(404, "There is no such playable copy.")
        return FileResponse(access.clip.directory / name, media_type="video/mp4")

    @clip_router.get("/arrays/{name}")
    def get_array_range(
        name: str, start: Seconds, end: Seconds, columns: ColumnCount, access: Annotated[_ClipAccess, authorization]
    ) -> Response:
        return access.view.build_range_response(name, start, end, columns)

    @clip_router.get("/thumbnails/{indices}")
    def get_thumbnails(indices: ThumbnailIndices, access: Annotated[_ClipAccess, authorization]) -> Response:
        """Return the thumbnails at the comma-separated `indices`, side by side in one JPEG."""
        images = access.view.read_curve("preview.thumbnails", allowed_ndims=(4,)).values
        frame_indices = [int(index) for index in indices.split(",")]
        if max(frame_indices) >= images.shape[-1]:
            raise HTTPException(404, "There is no such thumbnail.")
        _, jpeg = cv2.imencode(".jpg", np.hstack([images[..., index] for index in frame_indices]))
        return Response(jpeg.tobytes(), media_type="image/jpeg")

    @clip_router.get("/maps/{name}")
    def get_map_figure(
        name: str, start: Seconds, end: Seconds, access: Annotated[_ClipAccess, authorization], dark: bool = False
    ) -> Response:
        """Return the Plotly figure of a boundary map, for the spans that start between `start` and `end` seconds."""
        boundary_map = access.view.read_curve(f"maps.{name}", allowed_ndims=(2,))
        return build_figure_response(
            plot_boundary_map(max_pool_range(boundary_map, start, end, _MAP_COLUMN_COUNT), dark)
        )

    return clip_router


router = APIRouter()
router.include_router(_create_router(_authorize_own_clip), prefix="/clips/{clip_id}")
router.include_router(_create_router(_authorize_project_clip), prefix="/project/clips/{clip_id}")
