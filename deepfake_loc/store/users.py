"""A project's users and their log-in sessions. Passwords and session tokens are stored only as hashes."""

import hashlib
import hmac
import re
import secrets
import time
from dataclasses import dataclass

from deepfake_loc.errors import InputError
from deepfake_loc.store.database import Database

LOGIN_LIFETIME_SECONDS = 30 * 24 * 3600
MAX_USER_NAME_LENGTH = 64
_MIN_PASSWORD_LENGTH = 8
_SALT_BYTES = 16
_SCRYPT_COST = 2**14  # stored hashes depend on it
_TOKEN_BYTES = 32
USER_OWNER_PREFIX = "user "  # before the name, in the owner of a logged-in user's clips


@dataclass(frozen=True)
class User:
    name: str
    lead: bool = False


def validate_user_name(name: str) -> str:
    """Return `name`, or raise InputError if a user or annotator cannot have it."""
    if len(name) > MAX_USER_NAME_LENGTH or not re.fullmatch(r"\w[\w.@ -]*", name) or name != name.strip():
        raise InputError(
            f"An annotator's name has up to {MAX_USER_NAME_LENGTH} letters, digits, inner spaces, dots, dashes "
            "and @ signs."
        )
    return name


class UserStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute = database.execute

    def list_all(self) -> list[User]:
        """Return the users in alphabetical order."""
        return [User(name, bool(lead)) for name, lead in self._execute("SELECT name, lead FROM users ORDER BY name")]

    def is_login_required(self) -> bool:
        """Return whether the project has users, or lost them with its database and has had none added since."""
        return bool(self._execute("SELECT 1 FROM users UNION SELECT 1 FROM settings WHERE key = 'users_lost'"))

    def were_possibly_lost(self) -> bool:
        """Return whether clips were restored into a project without users, and no user has been added since."""
        return bool(self._execute("SELECT 1 FROM settings WHERE key = 'users_possibly_lost'"))

    def require_login_if_users_were_lost(self) -> None:
        """Record that a rebuilt project may have lost its users. If its clips prove it, close it until one is added."""
        if self.list_all():
            return
        self._execute("REPLACE INTO settings (person, key, value) VALUES ('', 'users_possibly_lost', 'true')")
        had_users = self._execute(
            "SELECT 1 FROM assignments UNION SELECT 1 FROM clips WHERE owner GLOB ?", f"{USER_OWNER_PREFIX}*"
        )
        if had_users:
            self._execute("REPLACE INTO settings (person, key, value) VALUES ('', 'users_lost', 'true')")

    def add(self, name: str, password: str, lead: bool = False) -> None:
        """Create a user. An existing user of that `name` gets the new password and role, and is logged out."""
        if len(password) < _MIN_PASSWORD_LENGTH:
            raise InputError(f"A password needs at least {_MIN_PASSWORD_LENGTH} characters.")
        salt = secrets.token_bytes(_SALT_BYTES)
        row = (validate_user_name(name), lead, salt, _hash_password(password, salt))
        with self._database.transaction():
            self._execute("DELETE FROM users WHERE name = ?", name)
            self._execute("INSERT INTO users (name, lead, salt, hash) VALUES (?, ?, ?, ?)", *row)
            self._execute("DELETE FROM settings WHERE key IN ('users_lost', 'users_possibly_lost')")

    def get_user(self, name: str) -> User:
        """Return the user `name`, or raise InputError if there is none."""
        rows = self._execute("SELECT lead FROM users WHERE name = ?", name)
        if not rows:
            raise InputError(f"There is no user named {name}.")
        return User(name, bool(rows[0]["lead"]))

    def set_role(self, name: str, lead: bool) -> None:
        """Make the user `name` a lead or an annotator. Their sessions continue, with the new role."""
        self._execute("UPDATE users SET lead = ? WHERE name = ?", lead, self.get_user(name).name)

    def remove(self, name: str) -> None:
        """Delete a user and their sessions. `Team.remove_user` also releases their assignments."""
        self._execute("DELETE FROM users WHERE name = ?", self.get_user(name).name)

    def log_in(self, name: str, password: str) -> str | None:
        """Return a new session token, or None if the credentials are wrong. An unknown `name` takes as long."""
        rows = self._execute("SELECT salt, hash FROM users WHERE name = ?", name)
        salt, expected_hash = rows[0] if rows else (b"", b"")
        if not hmac.compare_digest(_hash_password(password, salt), expected_hash):
            return None
        token, now = secrets.token_hex(_TOKEN_BYTES), time.time()
        self._execute("DELETE FROM logins WHERE began < ?", now - LOGIN_LIFETIME_SECONDS)
        self._execute("INSERT INTO logins (token, name, began) VALUES (?, ?, ?)", hash_token(token), name, now)
        return token

    def find_by_token(self, token: str) -> User | None:
        """Return the user whose unexpired session has this `token`, or None."""
        rows = self._execute(
            "SELECT name, lead FROM logins JOIN users USING (name) WHERE token = ? AND began > ?",
            *(hash_token(token), time.time() - LOGIN_LIFETIME_SECONDS),
        )
        return User(rows[0]["name"], bool(rows[0]["lead"])) if rows else None

    def log_out(self, token: str) -> None:
        self._execute("DELETE FROM logins WHERE token = ?", hash_token(token))


def hash_token(token: str) -> str:
    """Return the hexadecimal SHA-256 of a cookie's random `token`, which is what the project stores."""
    return hashlib.sha256(token.encode()).hexdigest()


def _hash_password(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(errors="replace"), salt=salt, n=_SCRYPT_COST, r=8, p=5)
