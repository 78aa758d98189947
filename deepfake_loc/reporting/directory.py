"""The files of a report's directory, and the replacement of an earlier report without touching any other file.

`report.html` proves which files belong to a report: it embeds the excerpts and the images byte for byte, and ends
with a comment that holds the SHA-256 of `result.json` and of the rest of the page.
"""

import base64
import hashlib
import json
import re
from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_sha256, replace_file

PAGE_NAME = "report.html"
RESULT_NAME = "result.json"
TIMELINE_NAME = "timeline.png"
EXCERPT_NAME_PATTERN = re.compile(r"((passage-\d+-)?finding|marked|difference|original)-\d+\.(mp4|m4a)")
KEY_FRAME_NAME_PATTERN = re.compile(r"key-frame-\d+\.jpg")
_HEADER_PATTERN = re.compile(rb"deepfake-loc report, made .*?SHA-256 <code>([0-9a-f]*)</code>", re.DOTALL)
_DATA_URL_PATTERN = re.compile(rb'src="data:[a-z0-9/]+;base64,([A-Za-z0-9+/=]*)"')
_CHECKSUM_MARKER = b"\n<!-- SHA-256 of the page above and of result.json: "


def is_report_file_name(name: str) -> bool:
    """Return whether a report may write a file called `name`."""
    patterns = EXCERPT_NAME_PATTERN, KEY_FRAME_NAME_PATTERN
    return name in (PAGE_NAME, RESULT_NAME, TIMELINE_NAME) or any(pattern.fullmatch(name) for pattern in patterns)


def write_page(directory: Path, html: str) -> None:
    """Write `html` as the report.html of `directory`, with checksums of itself and of the result.json beside it."""
    content = html.encode(errors="replace")
    checksums = f"{hashlib.sha256(content).hexdigest()} {compute_sha256(directory / RESULT_NAME)} -->\n"
    (directory / PAGE_NAME).write_bytes(content + _CHECKSUM_MARKER + checksums.encode())


def install_report(staging_directory: Path, directory: Path, clip_sha256: str) -> None:
    """Move the files of `staging_directory` into `directory`, and delete those of an earlier report on the same clip.

    Raises InputError, and changes nothing, if any other content would be replaced.
    """
    earlier_names = _find_report_files(directory, clip_sha256)
    new_names = {path.name for path in staging_directory.iterdir()}
    for name in sorted(new_names - earlier_names):
        path = directory / name
        is_identical = path.is_file() and compute_sha256(path) == compute_sha256(staging_directory / name)
        if path.exists(follow_symlinks=False) and not is_identical:
            raise InputError(
                f"{path} was not written by an earlier report on this clip, or was changed since. "
                "Move it, or choose another output directory."
            )
    # In this order, the page that is in place accounts for every other file, wherever a kill comes.
    for name in earlier_names - {PAGE_NAME}:
        (directory / name).unlink()
    for name in PAGE_NAME, *(new_names - {PAGE_NAME}):
        replace_file(staging_directory / name, directory / name)


def _find_report_files(directory: Path, clip_sha256: str) -> set[str]:
    """Return the names of the unchanged files in `directory` that a report on the clip with `clip_sha256` wrote."""
    page_path = directory / PAGE_NAME
    page = page_path.read_bytes() if page_path.is_file() else b""
    header = _HEADER_PATTERN.search(page)
    if not header or header[1].decode() != clip_sha256:
        return set()
    content, has_checksums, comment = page.partition(_CHECKSUM_MARKER)
    checksums = set(comment.decode(errors="replace").split())
    if has_checksums and not (hashlib.sha256(content).hexdigest() in checksums and comment.rstrip().endswith(b"-->")):
        return set()
    checksums |= {hashlib.sha256(base64.b64decode(data)).hexdigest() for data in _DATA_URL_PATTERN.findall(content)}
    names = {PAGE_NAME}
    for path in directory.iterdir():
        if is_report_file_name(path.name) and path.is_file() and compute_sha256(path) in checksums:
            names.add(path.name)
    if not has_checksums and _is_result_for_clip(directory / RESULT_NAME, clip_sha256):  # release 0.3.0 and earlier
        names.add(RESULT_NAME)
    return names


def _is_result_for_clip(path: Path, clip_sha256: str) -> bool:
    """Return whether `path` is a result's JSON about the clip whose hash is `clip_sha256`."""
    try:
        result = json.loads(path.read_bytes())
        return result["media"]["sha256"] == clip_sha256 and "proposals" in result
    except OSError, ValueError, KeyError, TypeError:
        return False
