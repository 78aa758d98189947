"""The log-in and the upload of `gradio_client`. These routes replace Gradio's own, which know no owners or limits."""

import hashlib
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import RootModel
from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header

from deepfake_loc.errors import InputError
from deepfake_loc.store.users import MAX_USER_NAME_LENGTH
from deepfake_loc.ui.dependencies import CurrentOwner, Services, allow_anonymous
from deepfake_loc.ui.routes.login import MAX_PASSWORD_LENGTH, log_in
from deepfake_loc.ui.routes.public import get_max_upload_bytes
from deepfake_loc.ui.transfers import MAX_CLIP_NAME_LENGTH

router = APIRouter(include_in_schema=False)

_MAX_FRAMING_BYTES = 16_384  # of a multipart body's boundaries and headers
_INVALID_UPLOAD_MESSAGE = "An upload must be a complete multipart/form-data body with one file."


class UploadReferences(RootModel[list[str]]):
    """What the client passes to an endpoint in place of each file's path."""


@router.post("/login", dependencies=[Depends(allow_anonymous)])
def log_in_client(
    username: Annotated[str, Form(max_length=MAX_USER_NAME_LENGTH)],
    password: Annotated[str, Form(max_length=MAX_PASSWORD_LENGTH)],
    request: Request,
    response: Response,
    services: Services,
) -> None:
    """Log in as `POST /api/login` does, but from a form, and with the 401 that the client expects for a refusal."""
    try:
        log_in(username, password, request, response, services)
    except HTTPException as error:
        raise HTTPException(401 if error.status_code == 403 else error.status_code, error.detail) from error


@router.post("/gradio_api/upload")
async def upload_client_file(request: Request, owner: CurrentOwner, services: Services) -> UploadReferences:
    """Stream the one file of a multipart body into the project, where it waits for a call of the same owner."""
    uploads = request.app.state.client_uploads
    await run_in_threadpool(uploads.check_upload_capacity, owner)
    request.state.is_streamed = True
    boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary")
    if not boundary:
        raise InputError(_INVALID_UPLOAD_MESSAGE)
    with services.store.create_temporary_directory() as temporary_directory:
        path = temporary_directory / "upload"
        with path.open("wb") as file:
            writer = _FilePartWriter(file, boundary, get_max_upload_bytes(services))
            async for chunk in request.stream():
                await run_in_threadpool(writer.write_chunk, chunk)
        name, sha256 = writer.finish()
        return UploadReferences([await run_in_threadpool(uploads.add_upload, owner, path, name, sha256)])


class _FilePartWriter:
    """Parses a multipart body with this `boundary`, and writes its only part, of up to `max_bytes`, to `file`."""

    def __init__(self, file: BinaryIO, boundary: bytes, max_bytes: int) -> None:
        self._file = file
        self._max_bytes = max_bytes
        self._received_bytes = self._part_count = 0
        self._digest = hashlib.sha256()
        self._header_values = [b""]
        callbacks: Any = {
            "on_header_value": self._add_header_bytes,
            "on_header_end": lambda: self._header_values.append(b""),
            "on_part_data": self._add_file_bytes,
            "on_part_end": self._count_part,
        }
        self._parser = MultipartParser(boundary, callbacks)

    def write_chunk(self, chunk: bytes) -> None:
        """Parse the body's next `chunk`. Raises 413 past the limit, and `InputError` for a malformed body."""
        self._received_bytes += len(chunk)
        try:
            self._parser.write(chunk)
        except MultipartParseError as error:
            raise InputError(_INVALID_UPLOAD_MESSAGE) from error
        if self._file.tell() > self._max_bytes:
            raise HTTPException(413, f"The file is larger than the limit of {self._max_bytes // 10**6:,} MB.")
        if self._part_count > 1 or self._received_bytes - self._file.tell() > _MAX_FRAMING_BYTES:
            raise InputError(_INVALID_UPLOAD_MESSAGE)

    def finish(self) -> tuple[str, str]:
        """Return the file's name and its SHA-256, or raise `InputError` if the body held no complete file."""
        names = (parse_options_header(value)[1].get(b"filename") for value in self._header_values)
        name = next(filter(None, names), None)
        if self._part_count != 1 or name is None:
            raise InputError(_INVALID_UPLOAD_MESSAGE)
        return name.decode(errors="replace")[-MAX_CLIP_NAME_LENGTH:], self._digest.hexdigest()

    def _add_header_bytes(self, data: bytes, start: int, end: int) -> None:
        self._header_values[-1] += data[start:end]

    def _add_file_bytes(self, data: bytes, start: int, end: int) -> None:
        self._file.write(data[start:end])
        self._digest.update(data[start:end])

    def _count_part(self) -> None:
        self._part_count += 1
