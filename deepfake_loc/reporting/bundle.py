"""The evidence bundle: a ZIP archive of a report, the unmodified files that it is about, and their SHA256SUMS.

The archive is produced as a stream, so the app stores no second copy of a clip and memory use is constant.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from deepfake_loc.errors import InputError
from deepfake_loc.files import replace_invalid_unicode, truncate_file_name
from deepfake_loc.reporting.directory import EXCERPT_NAME_PATTERN, KEY_FRAME_NAME_PATTERN, is_report_file_name
from deepfake_loc.store.custody import Custody

if TYPE_CHECKING:
    from deepfake_loc.reporting.report import ReportInputs

BUNDLE_SUFFIX = ".evidence.zip"

_CHECKSUMS_NAME = "SHA256SUMS"
_CHUNK_BYTES = 2**20
_FILE_ATTRIBUTES = 0o100644 << 16  # a regular file, with its Unix mode in the upper half
_MAX_SUFFIX_CHARACTERS = 16
_UNPORTABLE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f<>:"|?*]|[. ]\Z')
_README = """\
This evidence bundle was written by deepfake-loc. Start with report.html, which opens offline.
A verdict in it is a lead to follow up, not proof.

original/         The file that was checked, byte for byte as it was received
report.html       The verdict, the findings, the file's provenance, and the method's limits
custody.json      The source, the date received and the checker, as the checker entered them
provenance.json   The file's hash, streams, tags and Content Credentials

Where they apply:

result.json       The model's result, with its version, thresholds and error rates
timeline.png      The scores and findings along the clip
excerpts/         Each finding with its context, re-encoded
key-frames/       Unmarked frames, for a reverse image search
passage-N.json    The result of each passage that was analysed by itself
transcript.json   The words, as Whisper recognised them
compared-with/    The recording that the clip was compared with, byte for byte
comparison.json   The differences between the two

To verify that no file has changed, run this in the extracted directory:

    sha256sum -c SHA256SUMS          (Linux)
    shasum -a 256 -c SHA256SUMS      (macOS)

SHA256SUMS is not signed: anyone who changes a file can change it too. To detect that, keep this
archive's own SHA-256 somewhere else.
"""


@dataclass(frozen=True)
class BundleFile:
    """A file that goes into a bundle unmodified."""

    path: Path
    name: str  # as the user knows it; untrusted
    sha256: str = ""  # if known, the bundle fails unless the content still has it


def write_records(directory: Path, provenance: Mapping[str, Any], custody: Custody, **documents: Any) -> None:
    """Create `directory` with a bundle's README, and NAME.json for `provenance`, `custody` and each of `documents`."""
    directory.mkdir(exist_ok=True)
    (directory / "README.txt").write_text(_README, encoding="utf-8")
    for name, document in {"provenance": provenance, "custody": asdict(custody), **documents}.items():
        if document is not None:
            text = json.dumps(document, indent=1, ensure_ascii=False)
            (directory / f"{name}.json").write_text(replace_invalid_unicode(text), encoding="utf-8")


def write_clip_records(directory: Path, inputs: ReportInputs) -> None:
    """Call `write_records` with all that the report on `inputs` shows and that its own directory lacks."""
    passages = {f"passage-{number}": passage.to_dict() for number, passage in enumerate(inputs.passages, 1)}
    transcript = inputs.transcript and inputs.transcript.to_dict()
    write_records(
        directory, inputs.provenance, inputs.custody, comparison=inputs.comparison, transcript=transcript, **passages
    )


def list_members(
    report_directory: Path, records_directory: Path, original: BundleFile, reference: BundleFile | None = None
) -> list[BundleFile]:
    """Return a bundle's files, each with its path in the archive as its `name`.

    Args:
        report_directory: Holds the report. A file that no report writes is left out.
        records_directory: What `write_records` wrote.
        original: The clip or image that the report is about.
        reference: The recording that it was compared with.
    """
    members = [
        BundleFile(file.path, f"{directory}/{_to_portable_name(file.name)}", file.sha256)
        for directory, file in (("original", original), ("compared-with", reference))
        if file
    ]
    for path in sorted(report_directory.iterdir()):
        if EXCERPT_NAME_PATTERN.fullmatch(path.name):
            members.append(BundleFile(path, f"excerpts/{path.name}"))
        elif KEY_FRAME_NAME_PATTERN.fullmatch(path.name):
            members.append(BundleFile(path, f"key-frames/{path.name}"))
        elif is_report_file_name(path.name):
            members.append(BundleFile(path, path.name))
    return members + [BundleFile(path, path.name) for path in sorted(records_directory.iterdir())]


def stream_bundle(members: Sequence[BundleFile]) -> Iterator[bytes]:
    """Yield the ZIP archive of `members`, from `list_members`, in chunks of about 1 MB. SHA256SUMS comes last.

    Raises InputError, which leaves the archive unreadable, if a member no longer has its expected `sha256`.
    """
    buffer = _ChunkBuffer()
    checksum_lines = []
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in members:
            digest = hashlib.sha256()
            with member.path.open("rb") as source, archive.open(_describe_member(member), "w") as target:
                while chunk := source.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    target.write(chunk)
                    yield buffer.take_bytes()
            if member.sha256 not in ("", digest.hexdigest()):
                raise InputError(f"{member.name} has changed since it was checked: its SHA-256 is not {member.sha256}.")
            checksum_lines.append(f"{digest.hexdigest()}  {member.name}\n")
        archive.writestr(_CHECKSUMS_NAME, "".join(checksum_lines))
    yield buffer.take_bytes()


def _describe_member(member: BundleFile) -> zipfile.ZipInfo:
    """Return the archive's entry for `member`, with the file's size and modification time."""
    entry = zipfile.ZipInfo.from_file(member.path, member.name, strict_timestamps=False)
    entry.external_attr = _FILE_ATTRIBUTES
    # Media does not compress. Level 0 stores it in deflate blocks, whose end a streaming reader can find.
    entry.compress_type, entry.compress_level = zipfile.ZIP_DEFLATED, 0
    return entry


def _to_portable_name(name: str) -> str:
    """Return the last component of `name` as a file name that Windows, macOS, Linux and `sha256sum` all accept."""
    base_name = re.split(r"[/\\]", replace_invalid_unicode(name))[-1]
    base_name = _UNPORTABLE_CHARACTERS.sub("_", base_name) or "_"
    suffix = PurePosixPath(base_name).suffix[:_MAX_SUFFIX_CHARACTERS]
    return truncate_file_name(base_name.removesuffix(suffix), suffix)


class _ChunkBuffer(io.RawIOBase):
    """A file that cannot seek, and keeps what is written until it is taken."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def take_bytes(self) -> bytes:
        """Return all that was written since the last call."""
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)
