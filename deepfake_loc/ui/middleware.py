"""The middleware that every request passes: it identifies the visitor, limits bodies and sets security headers."""

import re
import secrets
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepfake_loc.store import User
from deepfake_loc.store.users import USER_OWNER_PREFIX, hash_token
from deepfake_loc.ui.dependencies import LOGGED_OUT_MESSAGE, AppServices, Visitor

LOGIN_COOKIE = "deepfake_loc_login"
_VISITOR_COOKIE = "deepfake_loc_visitor"
_VISITOR_TOKEN_BYTES = 32
_VISITOR_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow; each page load renews it
_LOGIN_PAGE = (Path(__file__).with_name("static") / "login.html").read_text("utf-8")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-proto")
_MAX_BUFFERED_BODY_BYTES = 20 * 10**6  # of a body that is not streamed to disk
# Gradio's file routes serve anyone who knows a path, and its other ways to call an endpoint fetch file arguments.
# Clips are uploaded and served by our routes alone, and an endpoint is called only through `queue/join`.
_DISABLED_GRADIO_ROUTES = re.compile(
    r"/gradio_api/(upload.|file|proxy|process_recording|run|api|call|stream|component_server|deep_link)"
)
_CLIENT_PATHS = ("/login", "/gradio_api/upload", "/gradio_api/queue/", "/gradio_api/cancel")  # as prefixes
_LOGIN_PATHS = ("/api/login", "/login")
_SECURITY_HEADERS = {
    # Gradio's page needs inline scripts and eval. No source names another host.
    "content-security-policy": (
        "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'self' 'unsafe-inline'; object-src 'none'; form-action 'self'; "
        "frame-ancestors 'self' https://huggingface.co"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
}


class VisitorMiddleware:
    """Sets `request.state.visitor`, from which each route's dependencies decide what the visitor may do.

    Gradio's routes can declare no dependency, so a visitor who has to log in is also refused here.
    """

    def __init__(self, app: ASGIApp, services: AppServices) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, path = HTTPConnection(scope), scope["path"]
        sent_token = request.cookies.get(_VISITOR_COOKIE, "")
        token = sent_token if re.fullmatch("[0-9a-f]{64}", sent_token) else secrets.token_hex(_VISITOR_TOKEN_BYTES)
        is_api = path.startswith(("/api/", *_CLIENT_PATHS))
        # Another site's request comes without the cookie, and must not replace it. Its links come with the cookie.
        is_cross_site = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        needs_cookie = token != sent_token and (is_api or path == "/config")  # `gradio_client` keeps only the latter's
        sets_cookie = not is_cross_site and (path == "/api/home" or needs_cookie)
        refusal = None
        if not path.startswith("/ui/"):  # the static files, which the log-in page needs
            visitor = await run_in_threadpool(self._identify_visitor, request, token)
            request.state.visitor = visitor
            refusal = _build_refusal(path, visitor, is_api, is_cross_site)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if is_api:
                    headers["cache-control"] = "no-store"  # a deleted clip must leave no copy in the browser's cache
                if sets_cookie:
                    headers.append("set-cookie", _format_visitor_cookie(request, token))
            await send(message)

        await (refusal or self._app)(scope, _limit_body_size(request, receive), send_with_headers)

    def _identify_visitor(self, request: HTTPConnection, visitor_token: str) -> Visitor:
        """Return the visitor who sent `request`, from its log-in cookie or else from `visitor_token`.

        Without a log-in, their clips' owner is the hash of `visitor_token`, so the project stores no credential.
        """
        services, anonymous_owner = self._services, hash_token(visitor_token)
        is_proxied = any(header in request.headers for header in _PROXY_HEADERS)
        # A recovered project may have lost its users. Without a log-in, everyone behind a proxy would be its lead.
        may_be_team_member = is_proxied and not services.is_public and services.store.users.were_possibly_lost()
        if may_be_team_member or services.is_login_required():
            user = services.store.users.find_by_token(request.cookies.get(LOGIN_COOKIE, ""))
            return Visitor(user, USER_OWNER_PREFIX + user.name if user else anonymous_owner, is_login_required=True)
        user = None if services.is_public else User(services.team.get_settings()["annotator"], lead=True)
        return Visitor(user, anonymous_owner, is_login_required=False)


def _build_refusal(path: str, visitor: Visitor, is_api: bool, is_cross_site: bool) -> Response | None:
    """Return the response that refuses a request for `path` before it is routed, or None to let it pass."""
    if _DISABLED_GRADIO_ROUTES.match(path):
        return JSONResponse({"detail": "Not found."}, 404)
    if is_api and is_cross_site:
        return JSONResponse({"detail": "Other sites cannot use this app."}, 403)
    if visitor.is_logged_out and path not in _LOGIN_PATHS:
        return JSONResponse({"detail": LOGGED_OUT_MESSAGE}, 401) if is_api else HTMLResponse(_LOGIN_PAGE, 401)
    return None


def _limit_body_size(request: HTTPConnection, receive: Receive) -> Receive:
    """Wrap `receive` to raise 413 past the limit, unless the route has set `request.state.is_streamed`."""
    request.state.is_streamed = False
    received_bytes = 0

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > _MAX_BUFFERED_BODY_BYTES and not request.state.is_streamed:
            raise HTTPException(413, f"The request is larger than the limit of {_MAX_BUFFERED_BODY_BYTES // 10**6} MB.")
        return message

    return receive_within_limit


def is_https(request: HTTPConnection) -> bool:
    """Return whether the browser reached the app, or the proxy in front of it, over HTTPS."""
    return request.headers.get("x-forwarded-proto", request.url.scheme) == "https"


def _format_visitor_cookie(request: HTTPConnection, token: str) -> str:
    """Return the Set-Cookie value for `token`. Over HTTPS it is partitioned, as a Space's cross-site frame needs."""
    site_attributes = "SameSite=None; Secure; Partitioned" if is_https(request) else "SameSite=Lax"
    return f"{_VISITOR_COOKIE}={token}; Path=/; Max-Age={_VISITOR_COOKIE_SECONDS}; HttpOnly; {site_attributes}"
