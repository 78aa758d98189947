"""The OpenAPI schema of the `/api` routes."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute, iter_route_contexts
from pydantic import BaseModel, ConfigDict

from deepfake_loc import __version__
from deepfake_loc.ui.dependencies import require_visitor
from deepfake_loc.ui.middleware import LOGIN_COOKIE

router = APIRouter()

_DESCRIPTION = (
    "Times are seconds from the start of playback, and 1 means fake. Keep the cookies that the app sets: they identify "
    f"the owner of a clip. Where a log-in is required, POST /api/login sets the cookie {LOGIN_COOKIE}."
)
_BINARY_SCHEMA = {"schema": {"type": "string", "format": "binary"}}


class ErrorBody(BaseModel):
    """Every error. One with a `code` may have further keys."""

    model_config = ConfigDict(extra="allow")

    detail: str
    code: str | None = None


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorBody, "description": "A refusal"}}


@router.get("/openapi.json", dependencies=[Depends(require_visitor)], include_in_schema=False)
def get_openapi_schema(request: Request) -> Response:
    app: FastAPI = request.app
    app.openapi_schema = app.openapi_schema or _build_schema(app)
    return JSONResponse(app.openapi_schema)


def _build_schema(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's schema for `app`, with the raw bodies of uploads and downloads, which it cannot infer."""
    schema = get_openapi(title="deepfake-loc", version=__version__, description=_DESCRIPTION, routes=app.routes)
    for route in iter_route_contexts(app.routes):
        if not (isinstance(route.original_route, APIRoute) and route.include_in_schema):
            continue
        has_file_name = any(parameter.name == "name" for parameter in route.dependant.query_params)
        for method in route.methods or ():
            operation = schema["paths"][route.path_format][method.lower()]
            if method == "POST" and has_file_name and route.dependant.request_param_name:
                operation["requestBody"] = {"required": True, "content": {"application/octet-stream": _BINARY_SCHEMA}}
            if route.original_route.endpoint.__annotations__["return"] is Response:
                operation["responses"]["200"]["content"] = {"*/*": _BINARY_SCHEMA}
    return schema
