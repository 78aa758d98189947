"""`report` on many files, and the evidence bundles that it writes."""

import hashlib
import io
import json
import zipfile

import pytest

from deepfake_loc.cli import main
from deepfake_loc.errors import InputError
from deepfake_loc.reporting.bundle import BundleFile, list_members, stream_bundle
from deepfake_loc.timeline import Segment
from tests.media.synthetic import write_clip
from tests.media.test_non_media import URL, XMP, write_image
from tests.reporting.test_report import MARKUP, build_analysis, parse_page


def read_verified_bundle(file):
    """Return the content of each member by name, after checking that SHA256SUMS covers exactly the others."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    lines = members.pop("SHA256SUMS").decode().splitlines()
    assert lines == [f"{hashlib.sha256(content).hexdigest()}  {name}" for name, content in members.items()]
    return members


def test_report_command_accounts_for_every_file_and_writes_bundles(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tips := tmp_path / "tips/day 1").mkdir(parents=True)
    clip, photo = write_clip(tips / "clip.mp4"), write_image(tips / "photo.jpg", xmp=XMP.encode())
    build_analysis(clip, [Segment(0.9, 1.3, 0.99)], has_video=True).save("results/day 1/clip.mp4.json")
    (tips / "broken.wav").write_bytes(bytes(99))
    (tips / "post.url").write_text(f"[InternetShortcut]\nURL={URL}")
    command = ["report", "tips", URL, "--out=tips/out", "--result=results", "--no-transcript", "--bundle"]
    command += [f"--source={MARKUP}", "--received=2026-05-03", "--checker=Desk"]

    assert main(command) == 1
    output, errors = capsys.readouterr()
    assert "clip.mp4: Signs of synthesis found in the audio" in output and "photo.jpg: Not analysed" in output
    assert "IPTC tag declares" in output and "broken.wav: broken.wav is not an audio" in errors
    assert errors.count("never opens a link") == 2 and errors.endswith("2 reported, 2 failed, 1 skipped.\n")

    output_directory = tmp_path / "tips/out/day 1"
    members = read_verified_bundle(bundle_path := output_directory / "clip.mp4.evidence.zip")
    assert members["original/clip.mp4"] == clip.read_bytes()
    assert {"report.html", "result.json", "excerpts/finding-1.mp4", "key-frames/key-frame-1.jpg"} < members.keys()
    assert json.loads(members["custody.json"]) == {"source": MARKUP, "received": "2026-05-03", "checker": "Desk"}
    assert MARKUP in parse_page(output_directory / "clip.mp4.report/report.html").select_one("#custody").text
    members = read_verified_bundle(output_directory / "photo.jpg.evidence.zip")
    assert members["original/photo.jpg"] == photo.read_bytes() and b"XMP subject" in members["report.html"]

    earlier_bundle = bundle_path.read_bytes()
    assert main(command) == 1  # now the input directory holds the first run's excerpts and key frames
    assert "2 reported, 2 failed" in capsys.readouterr().err and bundle_path.read_bytes() == earlier_bundle
    assert len(list(output_directory.glob("*.zip"))) == 4 and len(list(output_directory.glob("*.html"))) == 1


@pytest.mark.parametrize(("option", "message"), [("--result", "must be the directory"), ("--corrections", "one clip")])
def test_report_command_refuses_one_clip_s_file_for_several_clips(tmp_path, capsys, option, message):
    assert main(["report", "a.wav", "b.wav", "--out", str(tmp_path), option, "a.json"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("../../a.mp4", "a.mp4"),
        ("..", "._"),
        ('c:\\x\\a\n"b".mp4', "a__b_.mp4"),
        ("\u00e9" * 200 + ".mp4", "\u00e9" * 125 + ".mp4"),
    ],
)
def test_stream_bundle_gives_the_original_a_portable_name(tmp_path, name, expected_name):
    (empty_directory := tmp_path / "empty").mkdir()
    (path := tmp_path / "stored").write_bytes(content := bytes(range(256)) * 20_000)
    chunks = list(stream_bundle(list_members(empty_directory, empty_directory, BundleFile(path, name))))
    assert read_verified_bundle(io.BytesIO(b"".join(chunks))) == {f"original/{expected_name}": content}
    assert max(map(len, chunks)) < len(content) / 4


def test_stream_bundle_fails_if_the_original_has_changed(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"changed")
    with pytest.raises(InputError, match=r"a\.mp4 has changed"):
        list(stream_bundle([BundleFile(path, "a.mp4", hashlib.sha256(b"received").hexdigest())]))
