"""Add, list or remove the users who log in to a project.

Once a project has a user, the app asks everyone to log in. `add` asks for the password, or reads one line of it from
a pipe. Adding a name again sets a new password and role. A removed user's reviews stay, and their clips are unassigned.
"""

import argparse
import getpass
import sys

from deepfake_loc.cli.app import add_project_option, get_project_directory
from deepfake_loc.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["add", "list", "remove"])
    parser.add_argument("name", nargs="?")
    parser.add_argument("--lead", action="store_true", help="may add and assign clips, settle disputes and export")
    add_project_option(parser)


def run(args: argparse.Namespace) -> int:
    """Apply `args.action`, then print each user's name and role."""
    from deepfake_loc.annotation.team import Team
    from deepfake_loc.store import Store

    if args.action != "list" and not args.name:
        raise InputError(f"users {args.action} needs a user name.")
    store = Store(get_project_directory(args))
    if args.action == "add":
        store.users.add(args.name, _read_password(), args.lead)
    elif args.action == "remove":
        Team(store).remove_user(args.name)
    for user in store.users.list_all():
        print(f"{user.name}\t{'lead' if user.lead else 'annotator'}")
    return 0


def _read_password() -> str:
    """Return one line of piped input or, on a terminal, a password that was typed twice."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    password = getpass.getpass()
    if password != getpass.getpass("Again: "):
        raise InputError("The two passwords differ.")
    return password
