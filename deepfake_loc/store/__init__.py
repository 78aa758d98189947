"""A project directory: its SQLite database, and every file of its clips."""

from deepfake_loc.store.database import StaleRevisionError
from deepfake_loc.store.edits import DECISION, Edit
from deepfake_loc.store.project import PROJECT_OWNER, Clip, Store
from deepfake_loc.store.users import User

__all__ = ["DECISION", "PROJECT_OWNER", "Clip", "Edit", "StaleRevisionError", "Store", "User"]
