"""The routes' dependencies: the app's services, and authorization. Every route declares one `require_*` function."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from deepfake_loc.annotation.team import Team
from deepfake_loc.evaluation.study import Study
from deepfake_loc.examples import Example
from deepfake_loc.jobs.runner import JobManager
from deepfake_loc.jobs.scanning import DirectoryScanner
from deepfake_loc.media.container import DirectoryScan
from deepfake_loc.store import PROJECT_OWNER, Clip, Store, User

LOGGED_OUT_MESSAGE = "You are logged out. Log in again in another tab, or reload."


@dataclass(frozen=True)
class AppServices:
    store: Store
    team: Team
    jobs: JobManager
    examples: Mapping[str, Example]  # by the SHA-256 of the file, so that a copy of one is recognised too
    is_local: bool  # the app listens on the loopback interface only
    is_public: bool  # anyone may check clips, with no log-in and within limits
    study: Study | None  # the Research page's data set
    scanner: DirectoryScanner = field(default_factory=DirectoryScanner)
    scans_in_progress: dict[Path, DirectoryScan] = field(default_factory=dict)  # of directories being added

    def is_login_required(self) -> bool:
        return not self.is_public and (not self.is_local or self.store.users.is_login_required())


@dataclass(frozen=True)
class Visitor:
    """Who sent a request, as the middleware has identified them."""

    user: User | None  # the logged-in user, or this machine's annotator; None in public mode and before a log-in
    owner: str  # of this visitor's clips on the Check page
    is_login_required: bool

    @property
    def is_logged_out(self) -> bool:
        return self.is_login_required and self.user is None


@dataclass(frozen=True)
class Annotator(User):
    blind: bool = False  # gets no model output and no file names
    kept_blind: bool = False  # by the project's rules, and not by choice


async def get_services(request: Request) -> AppServices:
    return request.app.state.services


Services = Annotated[AppServices, Depends(get_services)]


async def allow_anonymous() -> None:
    """Declare that a route is deliberately open to visitors who have not logged in."""


async def require_visitor(request: Request) -> Visitor:
    """Return the visitor, or raise 401 if the app requires a log-in and they have none."""
    visitor = request.state.visitor
    if visitor.is_logged_out:
        raise HTTPException(401, LOGGED_OUT_MESSAGE)
    return visitor


CurrentVisitor = Annotated[Visitor, Depends(require_visitor)]


def require_annotator(visitor: CurrentVisitor, services: Services) -> Annotator:
    """Return the visitor as a member of the annotation project, or raise 404 in public mode, which has none."""
    user = visitor.user
    if user is None:
        raise HTTPException(404, "This app has no annotation project.")
    is_kept_blind = not user.lead and services.team.get_settings()["blind"]
    is_blind = is_kept_blind or services.team.get_settings(user.name)["blind"]
    return Annotator(user.name, user.lead, is_blind, is_kept_blind)


CurrentAnnotator = Annotated[Annotator, Depends(require_annotator)]


async def require_lead(annotator: CurrentAnnotator) -> Annotator:
    """Return the annotator, or raise 403 unless they are a lead."""
    if not annotator.lead:
        raise HTTPException(403, "Only a lead can do that.")
    return annotator


CurrentLead = Annotated[Annotator, Depends(require_lead)]


def require_owner(visitor: CurrentVisitor, services: Services) -> str:
    """Return the owner of the visitor's own clips, or raise 403 if they are kept blind and could analyse a copy."""
    if visitor.user and require_annotator(visitor, services).kept_blind:
        raise HTTPException(403, "Checking clips is off while your lead has blind mode on. Go to Annotate.")
    return visitor.owner


CurrentOwner = Annotated[str, Depends(require_owner)]


def require_own_clip(clip_id: str, owner: CurrentOwner, services: Services) -> Clip:
    """Return the visitor's clip `clip_id`. Anyone else's gets the same 404 as one that does not exist."""
    clip = services.store.get_clip(clip_id)
    if clip is None or clip.owner != owner:
        raise HTTPException(404, "This clip is not here. It was deleted, or added in another browser.")
    return clip


OwnClip = Annotated[Clip, Depends(require_own_clip)]


def require_project_clip(clip_id: str, annotator: CurrentAnnotator, services: Services) -> Clip:
    """Return the project's clip `clip_id`, or raise 404 unless the annotator is a lead or is assigned to it."""
    clip = services.store.get_clip(clip_id)
    may_open = annotator.lead or annotator.name in services.team.get_assignees(clip_id)
    if clip is None or clip.owner != PROJECT_OWNER or not may_open:
        raise HTTPException(404, "This clip is not in your queue. It was removed, or given to someone else.")
    return clip


ProjectClip = Annotated[Clip, Depends(require_project_clip)]


async def require_private_mode(services: Services) -> None:
    """Raise 404 in public mode."""
    if services.is_public:
        raise HTTPException(404, "Not found.")


def may_see_server_paths(visitor: Visitor, services: AppServices) -> bool:
    """Return whether `visitor` runs this machine. A proxy can bring strangers to a loopback address."""
    return services.is_local and visitor.user is not None and visitor.user.lead
