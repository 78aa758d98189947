import hashlib
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import c2pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pytest import approx

from deepfake_loc.errors import InputError
from deepfake_loc.media.provenance import Action, read_declarations, read_provenance
from tests.media.synthetic import write_clip

GENERATED = "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
MANIFEST = {
    "claim_generator_info": [{"name": "Test camera", "version": "2"}],
    "assertions": [
        {
            "label": "c2pa.actions",
            "data": {
                "actions": [{"action": "c2pa.created", "softwareAgent": "Dreamer", "digitalSourceType": GENERATED}]
            },
        }
    ],
}


def make_certificate(name, key, issuer_key, is_root):
    def make_name(common_name):
        return x509.Name.from_rfc4514_string(f"CN={common_name},O=Nobody")

    now = datetime.now(UTC)
    dates = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(
        make_name("Root"), make_name(name), key.public_key(), x509.random_serial_number(), *dates
    )
    for extension in (
        x509.BasicConstraints(ca=is_root, path_length=None),
        x509.KeyUsage(True, False, False, False, False, is_root, False, False, False),
        x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def write_signed_clip(directory, remote_url=None):
    """Write a clip that is signed offline with a newly generated certificate chain, and return its path."""
    root, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    chain = make_certificate("Newsroom", key, root, False) + make_certificate("Root", root, root, True)
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with (
        c2pa.Signer.from_info(c2pa.C2paSignerInfo("es256", chain, secret, None)) as signer,
        c2pa.Builder(MANIFEST) as builder,
    ):
        if remote_url:
            builder.set_no_embed()
            builder.set_remote_url(remote_url)
        builder.sign_file(write_clip(directory / "plain.mp4"), directory / "signed.mp4", signer)
    return directory / "signed.mp4"


def test_read_provenance_describes_a_plain_file(tmp_path):
    tags = {"creation_time": "2024-05-06T07:08:09Z", "comment": "<b>hello</b>"}
    path = write_clip(tmp_path / "clip.mp4", prepare=lambda container: container.metadata.update(tags))
    provenance = json.loads(json.dumps(read_provenance(path).to_dict(), allow_nan=False))
    assert (provenance["sha256"], provenance["size"]) == (
        hashlib.sha256(path.read_bytes()).hexdigest(),
        path.stat().st_size,
    )
    assert provenance["dates"]["creation_time"].startswith("2024-05-06T07:08:09")
    assert provenance["encoders"]["encoder"].startswith("Lavf") and provenance["tags"]["comment"] == "<b>hello</b>"
    assert [(stream["codec"], stream["gaps"]) for stream in provenance["streams"]] == [("h264", []), ("aac", [])]
    assert (provenance["credentials"]["status"], provenance["declarations"]) == ("absent", [])


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_read_provenance_lists_timestamp_gaps(tmp_path, suffix):
    numbers = [*range(10), *range(20, 50)]
    video, audio = read_provenance(
        write_clip(tmp_path / f"gaps{suffix}", numbers=numbers, audio_gap=(1.2, 1.7))
    ).streams
    assert [(gap.start, gap.end) for gap in video.gaps] == [approx((0.4, 0.8), abs=0.07)]
    assert [gap.end - gap.start for gap in audio.gaps] == [approx(0.5, abs=0.07)]


def test_read_provenance_cleans_invalid_tags_and_rejects_non_media(tmp_path):
    path = write_clip(tmp_path / "clip.mkv", prepare=lambda container: container.metadata.update(title="abcd"))
    path.write_bytes(path.read_bytes().replace(b"abcd", b"a\xff\xfed"))
    assert json.dumps(read_provenance(path).to_dict(), ensure_ascii=False).encode()
    path.write_text("words")
    with pytest.raises(InputError, match=r"clip\.mkv"):
        read_provenance(path)


def test_read_provenance_reports_an_unknown_signer_as_valid_but_not_trusted(tmp_path):
    credentials = read_provenance(write_signed_clip(tmp_path).rename(tmp_path / "no suffix")).credentials
    assert (credentials.status, credentials.signer, credentials.generator) == (
        "valid",
        "Newsroom, Nobody",
        "Test camera 2",
    )
    assert any("signingCredential.untrusted" in problem for problem in credentials.problems)
    assert credentials.actions == [Action("c2pa.created", "Dreamer", "trainedAlgorithmicMedia")]


def test_read_provenance_reports_a_change_after_signing_as_invalid(tmp_path):
    content = bytearray((path := write_signed_clip(tmp_path)).read_bytes())
    content[content.rindex(b"mdat") + 900] ^= 1
    path.write_bytes(content)
    credentials = read_provenance(path).credentials
    assert credentials.status == "invalid" and any("mismatch" in problem for problem in credentials.problems)


def test_read_provenance_does_not_fetch_a_remote_manifest(tmp_path):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            provenance = read_provenance(
                write_signed_clip(tmp_path, f"http://127.0.0.1:{server.server_port}/manifest.c2pa")
            )
        finally:
            server.shutdown()
    assert (provenance.credentials.status, requests) == ("remote", [])


def get_declared_values(path):
    declarations = read_declarations(path)
    assert declarations == read_provenance(path).declarations
    return [(declaration.standard, declaration.value) for declaration in declarations]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"AIGC": '{"Label":"1","ContentProducer":"example"}'}, [("AIGC", "1")]),
        ({"comment": json.dumps({"AIGC": {"ProduceID": "0" * 600, "Label": "3"}})}, [("AIGC", "3")]),
        ({"DigitalSourceType": "compositeSynthetic"}, [("IPTC", "compositeSynthetic")]),
        ({"AIGC": '{"Label":"0"}', "title": "A talk on AIGC and trainedAlgorithmicMedia"}, []),
        ({"DigitalSourceType": GENERATED.replace("trainedAlgorithmicMedia", "digitalCapture")}, []),
    ],
)
def test_read_declarations_reads_container_tags(tmp_path, tags, expected):
    path = write_clip(
        tmp_path / "clip.mp4",
        video=None,
        options={"movflags": "use_metadata_tags"},
        prepare=lambda container: container.metadata.update(tags),
    )
    assert get_declared_values(path) == expected


def test_read_declarations_reads_the_xmp_box_of_an_mp4(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", video=None)
    xmp = (
        f'<rdf:Description Iptc4xmpExt:DigitalSourceType="{GENERATED}" '
        'TC260:AIGC="{&quot;Label&quot;:&quot;2&quot;}"/>'
    )
    box = b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + xmp.encode()
    path.write_bytes(path.read_bytes() + (len(box) + 4).to_bytes(4) + box)
    assert get_declared_values(path) == [("AIGC", "2"), ("IPTC", "trainedAlgorithmicMedia")]


def test_read_declarations_reads_content_credentials(tmp_path):
    assert get_declared_values(write_signed_clip(tmp_path)) == [("C2PA", "trainedAlgorithmicMedia")]
