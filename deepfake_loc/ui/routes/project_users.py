"""A lead's management of the project's users."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Request, Response
from pydantic import BaseModel, Field

from deepfake_loc.annotation import accounts
from deepfake_loc.store import PROJECT_OWNER, Store
from deepfake_loc.store.users import USER_OWNER_PREFIX
from deepfake_loc.ui.dependencies import CurrentLead, CurrentVisitor, Services, require_lead
from deepfake_loc.ui.errors import ApiError
from deepfake_loc.ui.routes.login import MAX_PASSWORD_LENGTH, renew_session

router = APIRouter(prefix="/users", dependencies=[Depends(require_lead)])

Password = Annotated[str, Field(max_length=MAX_PASSWORD_LENGTH)]


class NewUser(BaseModel):
    name: str
    password: Password
    lead: bool = False
    confirmed: bool = False  # accepts the consequences that a refusal with the code "needs_confirmation" listed


class UserChanges(BaseModel):
    name: str
    password: Password | None = None
    lead: bool | None = None


@router.post("")
def create_user(
    user: NewUser, lead: CurrentLead, visitor: CurrentVisitor, request: Request, response: Response, services: Services
) -> None:
    """Add a user. The first one turns log-ins on, so the visitor is logged in as them and keeps their private clips."""
    store, name = services.store, user.name.strip()
    is_first_user = not visitor.is_login_required
    with store.transaction():
        consequences = _list_consequences(store, name, lead.name, visitor.owner if is_first_user else None)
        accounts.create_user(store, name, user.password, user.lead)
        if consequences and not user.confirmed:
            raise ApiError(409, "needs_confirmation", " ".join(consequences))
        if is_first_user:
            accounts.transfer_private_clips(store, visitor.owner, name)
    if is_first_user:
        renew_session(store, name, user.password, request, response)


@router.patch("")
def update_user(
    changes: UserChanges, lead: CurrentLead, request: Request, response: Response, services: Services
) -> None:
    """Set a user's password, role or both. A lead who sets their own password stays logged in, in this browser only."""
    accounts.update_user(services.store, changes.name, changes.password, changes.lead)
    if changes.password is not None and changes.name == lead.name:
        renew_session(services.store, lead.name, changes.password, request, response)


@router.post("/remove")
def remove_user(name: Annotated[str, Body(embed=True)], services: Services) -> None:
    """Remove the log-in and the assignments of the user `name`. Their reviews and private clips stay."""
    accounts.remove_user(services.store, name)


def _list_consequences(store: Store, name: str, lead_name: str, anonymous_owner: str | None) -> list[str]:
    """Return a sentence for each way in which adding the user `name` changes who can reach existing work.

    `lead_name` is the visitor's. `anonymous_owner` owns their private clips if log-ins are off, and is None otherwise.
    """
    consequences = []
    if name != lead_name and accounts.has_saved_work(store, name):
        consequences.append(f"Reviews or private clips are saved under the name {name}. The new user will own them.")
    if anonymous_owner is None:
        return consequences
    if name != lead_name and accounts.has_saved_work(store, lead_name):
        consequences.append(f"Your reviews stay under the name {lead_name}. They count, but {name} cannot edit them.")
    unreachable_count = sum(
        clip.owner not in (PROJECT_OWNER, anonymous_owner) and not clip.owner.startswith(USER_OWNER_PREFIX)
        for clip in store.list_all_clips()
    )
    if unreachable_count:
        consequences.append(
            f"Clips that were checked in other browsers cannot be opened while log-ins are on: {unreachable_count}."
        )
    return consequences
