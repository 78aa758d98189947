"""Assembles the web app from the API routes, the static files and the Gradio pages."""

import asyncio
import logging
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from fastapi import Depends, FastAPI, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from deepfake_loc.annotation.team import Team
from deepfake_loc.evaluation.study import Study
from deepfake_loc.examples import Example
from deepfake_loc.figures.boundary_map import plot_boundary_map
from deepfake_loc.files import compute_sha256
from deepfake_loc.jobs.runner import JobManager
from deepfake_loc.store import Store
from deepfake_loc.timeline import Curve
from deepfake_loc.ui import openapi
from deepfake_loc.ui.client_endpoints import UploadReferenceMiddleware, add_client_endpoints
from deepfake_loc.ui.client_uploads import ClientUploads
from deepfake_loc.ui.dependencies import AppServices, allow_anonymous
from deepfake_loc.ui.errors import add_error_handlers
from deepfake_loc.ui.middleware import VisitorMiddleware
from deepfake_loc.ui.pages import HEAD, THEME, build_pages
from deepfake_loc.ui.routes import (
    client,
    clips,
    dataset,
    edits,
    login,
    media,
    original,
    passages,
    project,
    report,
    research,
    reviews,
    sources,
    transcript,
)
from deepfake_loc.ui.routes.public import delete_expired_clips, get_max_upload_bytes

_ROUTE_MODULES = (
    clips,
    dataset,
    edits,
    login,
    media,
    openapi,
    original,
    passages,
    project,
    report,
    research,
    reviews,
    sources,
    transcript,
)
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_PLOTLY_SCRIPT_PATH = str(files("plotly") / "package_data" / "plotly.min.js")
_CLEANUP_INTERVAL_SECONDS = 5
_QUEUE_POLL_INTERVAL_SECONDS = 0.05

_logger = logging.getLogger(__name__)


def create_app(
    store: Store,
    jobs: JobManager,
    examples: Sequence[Example],
    local: bool = True,
    public: bool = False,
    study: Study | None = None,
) -> FastAPI:
    """Return the ASGI app for the project in `store`.

    `local` says that it listens on the loopback interface, where a request must name this machine, against DNS
    rebinding. `public` serves the Check page alone, with no log-in. `study` is the Research page's data set.
    """
    examples_by_hash = {compute_sha256(example.path): example for example in examples}
    app = FastAPI(openapi_url=None, lifespan=_run_background_cleanup)
    app.state.services = services = AppServices(store, Team(store), jobs, examples_by_hash, local, public, study)
    app.state.client_uploads = ClientUploads(services)
    app.add_middleware(UploadReferenceMiddleware)
    app.add_middleware(VisitorMiddleware, services)
    if local:
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    add_error_handlers(app)
    for module in _ROUTE_MODULES:
        app.include_router(module.router, prefix="/api", responses=openapi.ERROR_RESPONSES)
    app.include_router(client.router)
    app.add_api_route(
        "/ui/plotly.min.js", _get_plotly_script, dependencies=[Depends(allow_anonymous)], include_in_schema=False
    )
    app.mount("/ui", _RevalidatedStaticFiles(directory=_STATIC_DIRECTORY))
    plot_boundary_map(Curve(1, np.zeros((1, 1)))).to_json()  # Plotly imports lazily; no request should wait for it
    warnings.filterwarnings("ignore", "SSR mode is not supported")  # Gradio warns even with SSR off
    pages = build_pages(public)
    add_client_endpoints(pages, services, app.state.client_uploads)
    # Gradio has no option for these. Its idle queue would poll every millisecond, which keeps a core partly busy.
    pages._queue.sleep_when_free = pages._queue.progress_update_sleep_when_free = _QUEUE_POLL_INTERVAL_SECONDS
    return gr.mount_gradio_app(
        app,
        pages,
        "/",
        max_file_size=get_max_upload_bytes(services),
        footer_links=[],
        run_history=False,
        show_error=False,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
        favicon_path=str(_STATIC_DIRECTORY / "icon.svg"),
        theme=THEME,
        head=HEAD,
    )


def _get_plotly_script() -> Response:
    return FileResponse(_PLOTLY_SCRIPT_PATH)


class _RevalidatedStaticFiles(StaticFiles):
    """Static files that browsers revalidate at each load, so that an upgrade never mixes old modules with new."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["cache-control"] = "no-cache"
        return response


@asynccontextmanager
async def _run_background_cleanup(app: FastAPI) -> AsyncIterator[None]:
    """The app's lifespan: run `_clean_up_periodically` while it serves, and leave no client's upload or scanner."""
    await run_in_threadpool(app.state.client_uploads.delete_all_uploads)
    cleanup_task = asyncio.create_task(_clean_up_periodically(app.state.services, app.state.client_uploads))
    yield
    cleanup_task.cancel()
    await run_in_threadpool(app.state.client_uploads.delete_all_uploads)
    app.state.services.scanner.close()


async def _clean_up_periodically(services: AppServices, client_uploads: ClientUploads) -> None:
    """Until cancelled, delete expired clips and uploads, and the files of deleted clips that were still open."""
    while True:
        try:
            await run_in_threadpool(delete_expired_clips, services)
            await run_in_threadpool(client_uploads.delete_unused_uploads)
            await run_in_threadpool(services.store.retry_deletions)
        except Exception:  # the next round tries again
            _logger.exception("Expired or deleted clips could not be removed")
        await asyncio.sleep(_CLEANUP_INTERVAL_SECONDS)
