"""Uploads and downloads. An upload is the raw body of a request, with its file name in the query."""

import hashlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import anyio
import plotly.graph_objects as go
from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import TypeAdapter, ValidationError

from deepfake_loc.errors import InputError
from deepfake_loc.figures.svg import render_svg
from deepfake_loc.labels import FORMATS, LabelClass, LabelMap, LabelSet, UnknownLabelsError, write_label_sets
from deepfake_loc.labels.exchange import READERS_BY_SUFFIX
from deepfake_loc.labels.reading import MAX_BYTES as MAX_LABEL_FILE_BYTES
from deepfake_loc.store import Store
from deepfake_loc.ui.errors import ApiError

MAX_CLIP_NAME_LENGTH = 255  # a longer name loses its beginning, so that it keeps its suffix
_MAX_QUOTED_LABELS = 10
_LABEL_MAP_ADAPTER = TypeAdapter(dict[str, LabelClass])

FileName = Annotated[str, Query(min_length=1)]


@dataclass(frozen=True)
class Upload:
    path: Path
    sha256: str


async def _parse_label_map(label_map: str = "") -> LabelMap | None:
    """Parse the query's `label_map`, a JSON object such as {"ok": "real"}."""
    try:
        return _LABEL_MAP_ADAPTER.validate_json(label_map) if label_map else None
    except ValidationError as error:
        raise InputError('label_map must be a JSON object whose values are "fake", "real" or "ignore".') from error


QueryLabelMap = Annotated[LabelMap | None, Depends(_parse_label_map)]


@asynccontextmanager
async def receive_upload(
    request: Request, store: Store, name: str, max_bytes: int, suffix: str = ""
) -> AsyncIterator[Upload]:
    """Stream the body to a file with this `suffix`, alone in a temporary directory until the `with` block ends.

    Raises 413, quoting the user's file `name`, as soon as the body exceeds `max_bytes`.
    """
    request.state.is_streamed = True  # lifts the middleware's limit on bodies that are held in memory
    limit_text = f"{max_bytes // 10**9} GB" if max_bytes >= 10**9 else f"{max_bytes // 10**6} MB"
    too_large_error = HTTPException(413, f"{name} is larger than the limit of {limit_text}.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large_error
    with store.create_temporary_directory() as temporary_directory:
        path = temporary_directory / f"upload{suffix}"
        received_bytes, digest = 0, hashlib.sha256()
        async with await anyio.open_file(path, "wb") as file:
            async for chunk in request.stream():
                received_bytes += len(chunk)
                if received_bytes > max_bytes:
                    raise too_large_error
                await file.write(chunk)
                digest.update(chunk)
        yield Upload(path, digest.hexdigest())


async def receive_label_file[T](request: Request, store: Store, name: str, read_file: Callable[[Path], T]) -> T:
    """Receive the label file that the user calls `name`, and return `read_file(path)`. Errors quote `name`."""
    suffix = next((suffix for suffix in (*READERS_BY_SUFFIX, ".zip") if name.lower().endswith(suffix)), "")
    async with receive_upload(request, store, name, MAX_LABEL_FILE_BYTES, suffix) as upload:
        try:
            return await run_in_threadpool(read_file, upload.path)
        except UnknownLabelsError as error:
            quoted_labels = ", ".join(f"{label!r:.60}" for label in error.labels[:_MAX_QUOTED_LABELS])
            detail = f"{name} has labels that are not known to mean fake or real: {quoted_labels}. Say what each means."
            raise ApiError(400, "unknown_labels", detail, labels=error.labels) from error
        except InputError as error:
            raise InputError(str(error).replace(upload.path.name, name, 1)) from error


def build_download(content: bytes | Path | Iterator[bytes], name: str) -> Response:
    """Return `content` as an attachment that the browser saves under `name`, whatever characters that holds."""
    headers = {"content-disposition": f"attachment; filename*=utf-8''{quote(name, safe='')}"}
    response_type: type[Response] = Response
    if not isinstance(content, bytes):
        response_type = FileResponse if isinstance(content, Path) else StreamingResponse
    return response_type(content, headers=headers, media_type="application/octet-stream")


def build_labels_download(
    store: Store, label_sets: list[LabelSet], stem: str, format_name: str, is_collection: bool = False
) -> Response:
    """Return `label_sets` as an attachment called `stem` plus the suffix of the format `format_name`.

    With `is_collection`, a format that holds a single clip comes as a ZIP archive of one file per clip.
    """
    if format_name not in FORMATS:
        raise InputError(f"The formats are {', '.join(FORMATS)}.")
    label_format = FORMATS[format_name]
    suffix = label_format.suffix + (".zip" if is_collection and not label_format.supports_multiple_clips else "")
    with store.create_temporary_directory() as temporary_directory:
        path = temporary_directory / f"labels{suffix}"
        write_label_sets(label_sets, path, format_name)
        return build_download(path.read_bytes(), stem + suffix)


def build_figure_response(figure: go.Figure, suffix: str = "json", stem: str = "") -> Response:
    """Return `figure` as Plotly's JSON or, if `suffix` is "svg", as an attachment called `stem`.svg."""
    if suffix == "svg":
        return build_download(render_svg(figure), f"{stem}.svg")
    return Response(figure.to_json(), media_type="application/json")
