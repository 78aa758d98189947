"""Logging in and out, and changing one's own password."""

import threading
import time
from collections import deque
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException, Request, Response

from deepfake_loc.annotation.accounts import update_user
from deepfake_loc.store import Store
from deepfake_loc.store.users import LOGIN_LIFETIME_SECONDS, MAX_USER_NAME_LENGTH
from deepfake_loc.ui.dependencies import CurrentVisitor, Services, allow_anonymous
from deepfake_loc.ui.middleware import LOGIN_COOKIE, is_https

router = APIRouter(prefix="/login", dependencies=[Depends(allow_anonymous)])

MAX_PASSWORD_LENGTH = 1024
_MAX_FAILURES_PER_NAME = 10
_FAILURE_WINDOW_SECONDS = 60
_HASHING_LOCK_TIMEOUT_SECONDS = 10

_failures: deque[tuple[float, str]] = deque(maxlen=10_000)  # the monotonic time and the name of each
_hashing_lock = threading.Lock()  # hashing a password is slow by design, and must not occupy every core


@router.post("")
def log_in(
    name: Annotated[str, Body(max_length=MAX_USER_NAME_LENGTH)],
    password: Annotated[str, Body(max_length=MAX_PASSWORD_LENGTH)],
    request: Request,
    response: Response,
    services: Services,
) -> None:
    """Set the session cookie, or raise 403 for wrong credentials and 429 after too many for one `name`."""
    if services.is_public:
        raise HTTPException(404, "This app has no log-in.")
    if not services.store.users.list_all():
        raise HTTPException(403, "This project has no users yet. Add one with: deepfake-loc users add NAME --lead")
    token = _create_session(services.store, name, password)
    if token is None:
        raise HTTPException(403, "The name or the password is wrong.")
    _set_login_cookie(request, response, token)


@router.patch("")
def change_password(
    password: Annotated[str, Body(max_length=MAX_PASSWORD_LENGTH)],
    new_password: Annotated[str, Body(max_length=MAX_PASSWORD_LENGTH)],
    visitor: CurrentVisitor,
    request: Request,
    response: Response,
    services: Services,
) -> None:
    """Replace the logged-in user's current `password`, and end their sessions in other browsers."""
    if not visitor.is_login_required or visitor.user is None:
        raise HTTPException(404, "This app has no log-in.")
    store, name = services.store, visitor.user.name
    token = _create_session(store, name, password)
    if token is None:
        raise HTTPException(403, "The current password is wrong.")
    store.users.log_out(token)
    update_user(store, name, new_password, lead=None)
    renew_session(store, name, new_password, request, response)


def renew_session(store: Store, name: str, password: str, request: Request, response: Response) -> None:
    """Log the sender of `request` in as `name`, whose `password` has just been set."""
    if token := store.users.log_in(name, password):
        _set_login_cookie(request, response, token)


def _create_session(store: Store, name: str, password: str) -> str | None:
    """Return a new session token, or None for wrong credentials. Raise 429 after too many of those for `name`."""
    if not _hashing_lock.acquire(timeout=_HASHING_LOCK_TIMEOUT_SECONDS):
        raise HTTPException(429, "Too many people are logging in. Try again.")
    try:
        if _count_recent_failures(name) >= _MAX_FAILURES_PER_NAME:
            raise HTTPException(429, "Too many wrong passwords. Try again in a minute.")
        token = store.users.log_in(name, password)
        if token is None:
            _failures.append((time.monotonic(), name))
        return token
    finally:
        _hashing_lock.release()


def _set_login_cookie(request: Request, response: Response, token: str) -> None:
    """Make `response` log the sender of `request` in with the session `token`."""
    response.set_cookie(
        LOGIN_COOKIE, token, LOGIN_LIFETIME_SECONDS, secure=is_https(request), httponly=True, samesite="lax"
    )


@router.delete("")
def log_out(request: Request, response: Response, services: Services) -> None:
    """End the session on the server, and delete its cookie."""
    services.store.users.log_out(request.cookies.get(LOGIN_COOKIE, ""))
    response.delete_cookie(LOGIN_COOKIE)


def _count_recent_failures(name: str) -> int:
    window_start = time.monotonic() - _FAILURE_WINDOW_SECONDS
    return sum(failed_name == name and failure_time > window_start for failure_time, failed_name in _failures)
