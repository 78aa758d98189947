"""Builders that the tests of the store, the jobs and the annotation project share."""

from deepfake_loc.store import PROJECT_OWNER


def add_text_clip(store, name, owner=PROJECT_OWNER, content=None):
    """Add a clip whose file holds `content`, by default its `name`, for tests that never decode it."""
    with store.create_temporary_directory() as directory:
        (directory / "file").write_text(content or name, encoding="utf-8")
        return store.add_clip(owner, directory / "file", name)


def read_tree(directory):
    """Return the content of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
