"""The changes that a lead makes to a project's users in the app. None deletes work or leaves the project leaderless."""

from deepfake_loc.annotation.team import Team
from deepfake_loc.errors import InputError
from deepfake_loc.store import Store
from deepfake_loc.store.users import USER_OWNER_PREFIX


def create_user(store: Store, name: str, password: str, lead: bool) -> None:
    """Add a user. Raise InputError if `name` is taken, whatever its letter case, or if the first user is no `lead`."""
    with store.transaction():
        for user in store.users.list_all():
            if user.name.casefold() == name.casefold():
                raise InputError(f"There is already a user named {user.name}.")
        store.users.add(name, password, lead)
        _check_has_lead(store)


def update_user(store: Store, name: str, password: str | None, lead: bool | None) -> None:
    """Set those of `password` and `lead` that are not None. A new password ends the sessions of the user `name`."""
    with store.transaction():
        if lead is not None:
            store.users.set_role(name, lead)
        if password is not None:
            store.users.add(name, password, store.users.get_user(name).lead)
        _check_has_lead(store)


def remove_user(store: Store, name: str) -> None:
    """Remove the user `name` as `Team.remove_user` does. Raise InputError for the last lead."""
    with store.transaction():
        Team(store).remove_user(name)
        _check_has_lead(store)


def has_saved_work(store: Store, name: str) -> bool:
    """Return whether reviews or private clips are stored under `name`, which a user of that name would own."""
    return name in Team(store).count_clips_by_reviewer() or bool(store.list_clips(USER_OWNER_PREFIX + name))


def transfer_private_clips(store: Store, previous_owner: str, name: str) -> None:
    """Give the Check page's clips of `previous_owner`, with their corrections, to the user `name`.

    A clip whose content that user already has keeps its owner.
    """
    execute, owner = store.database.execute, USER_OWNER_PREFIX + name
    with store.transaction():
        rows = execute("UPDATE OR IGNORE clips SET owner = ? WHERE owner = ? RETURNING id", owner, previous_owner)
        for (clip_id,) in rows:
            execute("UPDATE edits SET author = ? WHERE clip = ? AND author = ?", owner, clip_id, previous_owner)
            store.manifests.write_after_commit(clip_id)


def _check_has_lead(store: Store) -> None:
    """Raise InputError, which rolls the current transaction back, if no user is a lead."""
    if not any(user.lead for user in store.users.list_all()):
        raise InputError("The project needs a lead. Make someone a lead first.")
