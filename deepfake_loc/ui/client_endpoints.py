"""The `/analyze` and `/compare` endpoints for `gradio_client`. They run the pages' jobs, and keep nothing."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import anyio
import gradio as gr
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, StrictFloat, StrictInt, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.worker import describe_error
from deepfake_loc.store import Clip
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.filesystem import read_json
from deepfake_loc.ui.client_uploads import ClientUploads
from deepfake_loc.ui.dependencies import AppServices, require_owner

_POLL_INTERVAL_SECONDS = 0.1


def add_client_endpoints(pages: gr.Blocks, services: AppServices, uploads: ClientUploads) -> None:
    """Add the endpoints to `pages`. Their files arrive as references, through `UploadReferenceMiddleware`."""

    async def analyze(clip: gr.FileData, request: gr.Request) -> dict:
        """Say which seconds of the clip's speech or face show signs of synthesis. Returns the result's JSON."""
        return await _run_call(services, uploads, request, [clip])

    async def compare(suspect: gr.FileData, original: gr.FileData, request: gr.Request) -> dict:
        """List how the suspect clip differs from its original. Returns the comparison's JSON."""
        return await _run_call(services, uploads, request, [suspect, original])

    pages.state_session_capacity = 1  # Gradio would keep each session's last result in memory
    with pages:
        gr.api(analyze, concurrency_limit=None)
        gr.api(compare, concurrency_limit=None)


async def _run_call(
    services: AppServices, uploads: ClientUploads, request: gr.Request, references: Sequence[object]
) -> dict[str, Any]:
    """Analyse the upload of one reference, or compare those of two, then delete them. Failures raise `gr.Error`."""
    clips: list[Clip] = []
    try:
        owner = await run_in_threadpool(require_owner, request.state.visitor, services)
        clips = await run_in_threadpool(uploads.claim_uploads, owner, references)
        kind = await run_in_threadpool(uploads.submit_job, owner, *clips)
        while (document := await run_in_threadpool(_read_job_output, services, clips[0], kind)) is None:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return document
    except HTTPException as error:
        raise gr.Error(error.detail, print_exception=False) from error
    except (InputError, OSError) as error:
        raise gr.Error(describe_error(error), print_exception=False) from error
    finally:
        with anyio.CancelScope(shield=True):
            await run_in_threadpool(uploads.delete_uploads, clips)


def _read_job_output(services: AppServices, clip: Clip, kind: str) -> dict[str, Any] | None:
    """Return the JSON of the job of this `kind` on `clip`, or None while it is active. Raises if it has failed."""
    job = services.store.queue.get_jobs(clip.id).get(kind)
    if job and job.is_active:
        return None
    if job is None or job.state != "done":
        raise InputError((job and job.message) or f"The job on {clip.name} was stopped.")
    return read_json(clip.analysis_path) if kind == "analysis" else Attachments(clip).read_comparison()


class _FileArgument(BaseModel):
    path: str


class _CallRequest(BaseModel):
    """The fields of Gradio's call request that are passed on."""

    data: list[_FileArgument | str | StrictInt | StrictFloat | None]
    fn_index: int
    session_hash: str


class UploadReferenceMiddleware:
    """Replaces each file object in a call with its bare `path`, which is the reference that its upload returned.

    Given a file object, Gradio would download its URL or copy its path into its own cache before the endpoint runs.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/gradio_api/queue/join"):
            await self._app(scope, receive, send)
            return
        try:
            call = _CallRequest.model_validate_json(await Request(scope, receive).body())
        except ValidationError, HTTPException:
            await JSONResponse({"detail": "The call's arguments must be files."}, 422)(scope, receive, send)
            return
        arguments = [item.path if isinstance(item, _FileArgument) else item for item in call.data]
        body = json.dumps(call.model_dump() | {"data": arguments}).encode()
        messages: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_new_body() -> Message:
            return messages.pop() if messages else await receive()

        await self._app(scope, receive_new_body, send)
