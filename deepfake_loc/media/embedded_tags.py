"""The tags that FFmpeg's demuxers do not report: XMP properties, an image's EXIF and text, and extra RIFF chunks."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

from av.container import InputContainer

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import decode_frames, open_media
from deepfake_loc.media.non_media import IMAGE, identify_non_media

type Tag = tuple[str, str]  # a key and its value

_MAX_IMAGE_BYTES = 2**26  # searched for an XMP packet
_MAX_CHUNK_BYTES = 2**22  # read from one chunk, and of its text once decompressed
_MAX_CHUNK_COUNT = 100_000
_MAX_XMP_DEPTH = 16
_RDF_NAMESPACE = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_XMP_START, _XMP_END = "<x:xmpmeta", "</x:xmpmeta>"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_XMP_KEYWORD = "XML:com.adobe.xmp"
_RIFF_TAG_KEYS = {b"AIGC": "AIGC", b"_PMX": "xmp", b"iXML": "iXML"}
_BYTE_LIST_PATTERN = re.compile(r"\s*\d{1,3}(?:[,\s]+\d{1,3}){3,}")  # how FFmpeg prints an EXIF value without a type


def read_embedded_tags(path: Path, container: InputContainer) -> list[Tag]:
    """Return the tags of the file at `path`, which is open as `container`, that `container.metadata` lacks.

    An XMP packet is expanded into its properties. For a still image, this decodes the frame.
    """
    if identify_non_media(path) == IMAGE:
        tags = _read_image_tags(path)
    elif "mp4" in container.format.name:  # only this demuxer has the option, and it omits XMP by default
        with open_media(path, export_xmp="1") as reopened:
            tags = [("xmp", reopened.metadata.get("xmp", ""))]
    elif container.format.name in ("wav", "avi"):
        with path.open("rb") as file:
            tags = list(_read_riff_tags(file))
    else:
        return []
    return [tag for key, value in tags if value for tag in (_parse_xmp(value) if key == "xmp" else [(key, value)])]


def _read_image_tags(path: Path) -> list[Tag]:
    """Return the EXIF tags, the PNG text chunks and the first XMP packet of the still image at `path`."""
    tags: list[Tag] = []
    with suppress(InputError), open_media(path) as container:
        for stream in container.streams.video[:1]:
            for _, frame in decode_frames(container, stream) if stream.codec_context else ():
                tags += [(key, _format_exif_value(value)) for key, value in frame.metadata.items()]
                break
    with path.open("rb") as file:
        tags += _read_png_tags(file)
        if not any(key == "xmp" for key, _ in tags):
            file.seek(0)
            tags.append(("xmp", _find_xmp_packet(file.read(_MAX_IMAGE_BYTES).decode(errors="replace"))))
    return tags


def _format_exif_value(value: str) -> str:
    """Collapse the padding of FFmpeg's rendering of an EXIF `value`, and decode a list of bytes that spells text."""
    if _BYTE_LIST_PATTERN.fullmatch(value):
        text = "".join(chr(int(code)) for code in re.findall(r"\d+", value)).replace("\0", "")
        if text and text.isascii() and text.isprintable():
            return text.removeprefix("ASCII").removeprefix("UNICODE")  # UserComment starts with its encoding's name
    return " ".join(value.split()).replace(" ,", ",")


def _read_png_tags(file: BinaryIO) -> Iterator[Tag]:
    """Yield the keyword and text of each iTXt chunk, if `file` is a PNG. FFmpeg reports only tEXt and zTXt."""
    if file.read(len(_PNG_SIGNATURE)) != _PNG_SIGNATURE:
        return
    with suppress(struct.error, ValueError, zlib.error):  # the end of the file, or a damaged chunk
        for _ in range(_MAX_CHUNK_COUNT):
            size, chunk_type = struct.unpack(">I4s", file.read(8))
            next_offset = file.tell() + size + 4  # a CRC follows the data
            if chunk_type == b"iTXt":
                keyword, _, fields = file.read(min(size, _MAX_CHUNK_BYTES)).partition(b"\0")
                _language, _translated_keyword, text = fields[2:].split(b"\0", 2)
                if fields[0]:  # the compression flag
                    text = zlib.decompressobj().decompress(text, _MAX_CHUNK_BYTES)
                key = keyword.decode("latin-1")
                yield "xmp" if key == _PNG_XMP_KEYWORD else key, text.decode(errors="replace")
            file.seek(next_offset)


def _read_riff_tags(file: BinaryIO) -> Iterator[Tag]:
    """Yield the text of each top-level chunk of the RIFF `file` whose id is in `_RIFF_TAG_KEYS`."""
    file.seek(12)
    with suppress(struct.error):  # the end of the file
        for _ in range(_MAX_CHUNK_COUNT):
            chunk_id, size = struct.unpack("<4sI", file.read(8))
            next_offset = file.tell() + size + size % 2
            if chunk_id in _RIFF_TAG_KEYS:
                text = file.read(min(size, _MAX_CHUNK_BYTES)).decode(errors="replace")
                yield _RIFF_TAG_KEYS[chunk_id], text.strip("\0")
            file.seek(next_offset)


def _find_xmp_packet(text: str) -> str:
    """Return the first `x:xmpmeta` element in `text`, or "". Without the prolog, it can declare no entity."""
    start = text.find(_XMP_START)
    end = text.find(_XMP_END, start) if start >= 0 else -1
    return text[start : end + len(_XMP_END)] if end >= 0 else ""


def _parse_xmp(xmp: str) -> list[Tag]:
    """Return each property in `xmp` under a key such as "XMP History/action", or all of `xmp` if it is malformed."""
    try:
        root = ElementTree.fromstring(_find_xmp_packet(xmp))
    except ElementTree.ParseError:
        return [("XMP", xmp)]
    return [(f"XMP {'/'.join(names)}", value) for child in root for names, value in _list_properties(child, (), 0)]


def _list_properties(
    element: ElementTree.Element, parent_names: tuple[str, ...], depth: int
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield (property names from the root, value) for `element` and its descendants. RDF's own names are omitted."""

    def extend_names(names: tuple[str, ...], qualified_name: str) -> tuple[str, ...]:
        return names if qualified_name.startswith(_RDF_NAMESPACE) else (*names, qualified_name.rpartition("}")[2])

    names = extend_names(parent_names, element.tag)
    for key, value in element.attrib.items():
        if key not in (f"{_RDF_NAMESPACE}about", f"{_RDF_NAMESPACE}parseType", _XML_LANGUAGE):
            yield extend_names(names, key), value
    if text := (element.text or "").strip():
        yield names, text
    if depth < _MAX_XMP_DEPTH:
        for child in element:
            yield from _list_properties(child, names, depth + 1)
