"""The audio streams and channels of a clip that can be played alone, on the Check and Annotate pages."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from deepfake_loc.store import Clip
from deepfake_loc.store.sources import SourceStore
from deepfake_loc.ui.dependencies import CurrentAnnotator, OwnClip, ProjectClip

router = APIRouter()


class ListedSource(BaseModel):
    key: str
    name: str  # as in a finding's `source`
    title: str  # the stream's own tag


@router.get("/clips/{clip_id}/sources")
def list_sources(clip: OwnClip) -> list[ListedSource]:
    """Return the examined audio sources of a clip that has several. An ordinary clip has none."""
    return [ListedSource(**vars(source)) for source in SourceStore(clip).list_playable()]


@router.get("/project/clips/{clip_id}/sources")
def list_project_sources(clip: ProjectClip, annotator: CurrentAnnotator) -> list[ListedSource]:
    """Return the sources of a project's clip. A blind annotator gets no titles, which could reveal the label."""
    return [source.model_copy(update={"title": ""}) if annotator.blind else source for source in list_sources(clip)]


@router.get("/clips/{clip_id}/sources/{key}")
def get_source_audio(key: str, clip: OwnClip) -> Response:
    """Serve one source as AAC on the clip's clock. Range requests are supported."""
    return _build_audio_response(clip, key)


@router.get("/project/clips/{clip_id}/sources/{key}")
def get_project_source_audio(key: str, clip: ProjectClip) -> Response:
    return _build_audio_response(clip, key)


def _build_audio_response(clip: Clip, key: str) -> Response:
    sources = SourceStore(clip)
    if key not in (source.key for source in sources.list_playable()):
        raise HTTPException(404, "This clip has no such audio source.")
    return FileResponse(sources.get_audio_path(key), media_type="audio/mp4")
