"""Recognition of the files that arrive among clips but are not audio or video, and advice on what to do with each.

Only a file's first bytes are read, and no decoder runs, so the server may call this.
"""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepfake_loc.errors import InputError

_HEADER_BYTES = 2048

_DOWNLOAD_ADVICE = (
    "Save the video or audio to your computer, then add that file. Better still, ask the sender for the file as it "
    "was recorded. Archive the page too, since posts get deleted."
)


@dataclass(frozen=True)
class NonMedia:
    """A kind of file that cannot be analysed."""

    kind: Literal["image", "link", "web_page", "playlist", "document", "text", "empty"]
    description: str  # a lower-case noun phrase
    advice: str = ""  # complete sentences


IMAGE = NonMedia(
    "image",
    "a still image",
    "deepfake-loc examines speech and moving faces, so it gives no verdict on an image. Read its provenance, and look "
    "for earlier copies with a reverse image search. If it is a frame of a video, ask for that video.",
)
LINK = NonMedia("link", "a link", f"deepfake-loc never opens a link. {_DOWNLOAD_ADVICE}")
WEB_PAGE = NonMedia("web_page", "a saved web page", f"The page does not contain its media. {_DOWNLOAD_ADVICE}")
PLAYLIST = NonMedia("playlist", "a playlist, whose entries are not opened", "Add the files that it lists.")
DOCUMENT = NonMedia(
    "document", "a document, an archive or a data file", "If it contains clips, extract them and add those files."
)
TEXT = NonMedia("text", "a text file")
EMPTY = NonMedia("empty", "an empty file", "Its download may have failed, so ask for it again.")
ADVICE_BY_DESCRIPTION = {each.description: each.advice for each in (IMAGE, LINK, WEB_PAGE, PLAYLIST, DOCUMENT, EMPTY)}

# Matching a signature is much faster than a failed FFmpeg probe.
_SIGNATURES = {
    IMAGE: re.compile(
        rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftyp(heic|heix|mif1|avif)", re.DOTALL
    ),
    LINK: re.compile(rb"bplist00.{0,16}URL", re.DOTALL),  # macOS's binary .webloc
    WEB_PAGE: re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE),
    PLAYLIST: re.compile(rb"(\xef\xbb\xbf)?(#EXTM3U|ffconcat|\[playlist\])"),
    # The last two are the Finder's .DS_Store and AppleDouble files.
    DOCUMENT: re.compile(rb"PK\x03\x04|%PDF|\x1f\x8b\x08|\x93NUMPY|SQLite format 3|\0\0\0\x01Bud1|\0\x05\x16\x07"),
}
_URL_PATTERN = re.compile(r"""(?<!["'])https?://\w""")  # a quoted URL is a value in a data file
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_RAW_VIDEO_SIGNATURE = b"YUV4MPEG2"  # its header is text, and its pixels may look like text
_MOTION_JPEG_SUFFIXES = (".mjpeg", ".mjpg")


def identify_non_media(path: Path) -> NonMedia | None:
    """Return the kind of the file at `path`, or None if it may be media or is not a regular file.

    A `path` that is a URL, as typed on a command line, is a link. Raises OSError if the file is unreadable.
    """
    if not path.is_file():
        return LINK if {"http:", "https:"} & set(path.parts) and not path.exists() else None
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header:
        return EMPTY
    if header.startswith(_RAW_VIDEO_SIGNATURE) or path.suffix.lower() in _MOTION_JPEG_SUFFIXES:
        return None
    for non_media, signature in _SIGNATURES.items():
        if signature.match(header):
            return non_media
    if (text := _decode_text(header)) is None:
        return None
    return LINK if _URL_PATTERN.search(text) else TEXT


def reject_misleading_file(path: Path) -> None:
    """Raise `InputError`, with advice, if `path` is a still image, a link or a web page."""
    try:
        non_media = identify_non_media(path)
    except OSError:
        return  # opening it as media reports the cause
    if non_media in (IMAGE, LINK, WEB_PAGE):
        subject = path.name if path.exists() else "This"  # the last part of a URL would not identify it
        raise InputError(f"{subject} is not an audio or video file but {non_media.description}. {non_media.advice}")


def _decode_text(header: bytes) -> str | None:
    """Decode `header` as UTF-8, or as UTF-16 after a byte order mark. Return None if it is binary."""
    encoding = "utf-16" if header.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    text = codecs.getincrementaldecoder(encoding)("replace").decode(header)  # it may end inside a character
    return None if _CONTROL_CHARACTER.search(text) else text
