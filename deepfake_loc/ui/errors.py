"""How failures become responses. Every error body is JSON with a sentence in `detail`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from deepfake_loc.errors import InputError
from deepfake_loc.store import StaleRevisionError


class ApiError(Exception):
    """A refusal that a page can act on. The response body holds `detail`, a stable `code`, and `fields`."""

    def __init__(self, status_code: int, code: str, detail: str, **fields: Any) -> None:
        super().__init__(detail)
        self.status_code = status_code
        self.body = {"detail": detail, "code": code, **fields}


class SavedRevision(BaseModel):
    """The response to every write that may name the revision it is based on."""

    revision: int


@contextmanager
def report_conflict(subject: str, read_current: Callable[[], BaseModel]) -> Iterator[None]:
    """Turn a StaleRevisionError into a 409 that carries `read_current()`. `subject` is a plural, such as "notes"."""
    try:
        yield
    except StaleRevisionError as error:
        current = read_current().model_dump(mode="json")
        detail = f"These {subject} were changed in another tab."
        raise ApiError(409, "stale_revision", detail, current=current) from error


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (ApiError, InputError, RequestValidationError, ClientDisconnect, OSError):
        app.add_exception_handler(error_type, _build_error_response)


def _build_error_response(_: Request, error: Exception) -> Response:
    """Return the JSON response for `error`. It never quotes a path from an OSError."""
    if isinstance(error, ApiError):
        return JSONResponse(error.body, error.status_code)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        detail = f"The request's {first_error['loc'][-1]} is not valid: {first_error['msg']}."
        return JSONResponse({"detail": detail}, 422)
    if isinstance(error, OSError):
        return JSONResponse({"detail": f"The project folder could not be used: {error.strerror}."}, 507)
    return JSONResponse({"detail": str(error)}, 400)
