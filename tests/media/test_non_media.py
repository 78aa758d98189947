"""Files that are not clips are recognised, and a still image still gets its provenance."""

import plistlib
import struct
from pathlib import Path

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.PngImagePlugin
import pytest

from deepfake_loc.media.non_media import identify_non_media
from deepfake_loc.media.provenance import is_declaration, read_provenance
from deepfake_loc.media.stills import read_still_image
from tests.media.synthetic import write_clip

URL = "https://example.invalid/watch?v=1"
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:ext="urn:ext"
 ext:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia">
<dc:subject><rdf:Bag><rdf:li>flood</rdf:li><rdf:li>caf\u00e9</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""
AIGC_LABEL = '{"Label": "1", "ContentProducer": "a studio"}'


def write_image(path, **options):
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("content", "expected_kind"),
    [
        (f"[InternetShortcut]\r\nURL={URL}\r\n".encode(), "link"),
        (f"Look at this: {URL}".encode("utf-16"), "link"),
        (plistlib.dumps({"URL": URL}), "link"),
        (plistlib.dumps({"URL": URL}, fmt=plistlib.FMT_BINARY), "link"),
        (b"\n<!DOCTYPE html><title>Log in</title>", "web_page"),
        (f"#EXTM3U\n{URL}".encode(), "playlist"),
        (f'{{"audio": "{URL}"}}'.encode(), "text"),
        (b"%PDF-1.7", "document"),
        (b"", "empty"),
        (b"YUV4MPEG2 W2 H2\nFRAME\n######", None),
    ],
)
def test_identify_non_media_recognises_content_under_any_name(tmp_path, content, expected_kind):
    (path := tmp_path / "tip.mp4").write_bytes(content)
    assert getattr(identify_non_media(path), "kind", None) == expected_kind


def test_identify_non_media_recognises_a_url_as_a_path(tmp_path):
    assert identify_non_media(Path(URL)).kind == identify_non_media(Path(URL).absolute()).kind == "link"
    assert identify_non_media(tmp_path / "absent.mp4") is None


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_read_provenance_lists_exif_and_xmp_of_a_still_image(tmp_path, suffix):
    exif, png_text = PIL.Image.Exif(), PIL.PngImagePlugin.PngInfo()
    exif[PIL.ExifTags.Base.Make], exif[PIL.ExifTags.Base.Orientation] = "Pinhole", 6
    exif.get_ifd(PIL.ExifTags.IFD.Exif)[PIL.ExifTags.Base.UserComment] = b'ASCII\0\0\0{"AIGC":{"Label":"2"}}'
    png_text.add_itxt("XML:com.adobe.xmp", XMP, zip=True)
    path = write_image(tmp_path / f"photo{suffix}", exif=exif.tobytes(), xmp=XMP.encode(), pnginfo=png_text)
    provenance = read_provenance(path)
    assert (provenance.encoders["Make"], provenance.tags["XMP subject"]) == ("Pinhole", "flood; caf\u00e9")
    assert [each.value for each in provenance.declarations] == ["2", "trainedAlgorithmicMedia"]
    assert all(is_declaration(each.description) for each in provenance.declarations)
    assert (provenance.duration, provenance.streams[0].kind) == (None, "image")
    assert read_still_image(path).shape == (80, 60, 3)


def test_read_provenance_survives_a_truncated_image(tmp_path):
    png_text = PIL.PngImagePlugin.PngInfo()
    png_text.add_itxt("AIGC", AIGC_LABEL)
    path = write_image(tmp_path / "photo.png", pnginfo=png_text)
    path.write_bytes(path.read_bytes()[:400])
    assert [each.standard for each in read_provenance(path).declarations] == ["AIGC"]


def test_read_provenance_reads_the_aigc_chunk_of_a_wav(tmp_path):
    path = write_clip(tmp_path / "voice.wav", video=None, audio="pcm_s16le")
    path.write_bytes(path.read_bytes() + struct.pack("<4sI", b"AIGC", len(AIGC_LABEL)) + AIGC_LABEL.encode())
    provenance = read_provenance(path)
    assert (provenance.tags["AIGC"], [each.value for each in provenance.declarations]) == (AIGC_LABEL, ["1"])
