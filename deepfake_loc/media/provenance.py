"""What a file says about where it comes from. These are facts, not verdicts: any tag can be forged or stripped."""

import json
from array import array
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import av
import c2pa
import numpy as np
from av.container import InputContainer

from deepfake_loc.files import compute_sha256, replace_invalid_unicode
from deepfake_loc.media.container import open_media

MAX_GAPS = 100  # listed for each stream; the longest are kept
_MAX_TAG = 500  # characters
_LEAST_GAP = 0.03  # seconds; containers round timestamps by less

_ENCODER_WORDS = ("encod", "software", "handler", "writing", "muxing", "make", "model", "vendor", "android.version")
_DATE_WORDS = ("date", "creation", "year")

# The library ignores keys that it does not know, so a test shows that these hold.
_OFFLINE = {"verify": {"remote_manifest_fetch": False, "ocsp_fetch": False}, "core": {"allowed_network_hosts": []}}

Status = Literal["absent", "unsupported", "remote", "unreadable", "invalid", "valid", "trusted"]
_MEANINGS: dict[Status, str] = {
    "absent": "The file has no Content Credentials. Most files have none, and most platforms remove them.",
    "unsupported": "Content Credentials cannot be read from this kind of file.",
    "remote": "The file points to Content Credentials on a server. They were not fetched.",
    "unreadable": "The file could not be checked for Content Credentials, or they are damaged.",
    "invalid": "The Content Credentials fail validation: the file changed after signing, or the signature is faulty.",
    "valid": "The file is unchanged since it was signed. The signer is not verified: anyone can sign under any name.",
    "trusted": "The file is unchanged since it was signed, and the signer is on the library's list of trust anchors.",
}


@dataclass(frozen=True)
class TimestampGap:
    start: float
    end: float


@dataclass(frozen=True)
class StreamFacts:
    index: int
    kind: str  # "audio", "video", "subtitle", "data" or "attachment"
    codec: str
    details: dict[str, str | int | float]  # those of profile, bit_rate, sample_rate, ... that the file states
    tags: dict[str, str]
    start: float | None = None  # of its first packet, on the clip's clock
    end: float | None = None
    gaps: list[TimestampGap] = field(default_factory=list)
    gap_count: int = 0


@dataclass(frozen=True)
class Action:
    """A step that the signer declares."""

    action: str
    software: str
    source_type: str  # an IPTC term, such as digitalCapture or trainedAlgorithmicMedia


@dataclass(frozen=True)
class Credentials:
    """Content Credentials (C2PA). All but `status`, `meaning` and `problems` is the signer's own claim."""

    status: Status
    meaning: str
    problems: list[str] = field(default_factory=list)
    signer: str = ""
    signed_at: str = ""
    generator: str = ""
    actions: list[Action] = field(default_factory=list)
    ingredients: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Provenance:
    name: str
    sha256: str
    size: int  # bytes
    container: str
    duration: float | None  # as the header states it
    tags: dict[str, str]  # the container's
    encoders: dict[str, str]  # the tags, of the container and of the streams, that name software or a device
    dates: dict[str, str]  # and those that hold a date, as they are written
    streams: list[StreamFacts]
    credentials: Credentials

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def read_provenance(path: str | Path) -> Provenance:
    """Read an untouched file without decoding it. Its strings come from the file, so escape them for display."""
    path = Path(path)
    with open_media(path) as container:
        tags, streams = _tags(container.metadata), _streams(container)
        kind, duration = container.format.long_name, container.duration
    labelled = tags | {f"{each.kind} {each.index}: {key}": text for each in streams for key, text in each.tags.items()}

    def naming(words: tuple[str, ...]) -> dict[str, str]:
        return {key: text for key, text in labelled.items() if any(word in key.lower() for word in words)}

    return Provenance(
        name=path.name,
        sha256=compute_sha256(path),
        size=path.stat().st_size,
        container=kind,
        duration=duration / av.time_base if duration else None,
        tags=tags,
        encoders=naming(_ENCODER_WORDS),
        dates=naming(_DATE_WORDS),
        streams=streams,
        credentials=read_credentials(path),
    )


def _tags(metadata: dict[str, str]) -> dict[str, str]:
    return {
        replace_invalid_unicode(key[:_MAX_TAG]): replace_invalid_unicode(value[:_MAX_TAG])
        for key, value in metadata.items()
    }


def _streams(container: InputContainer) -> list[StreamFacts]:
    origin = (container.start_time or 0) / av.time_base
    times = {stream.index: array("d") for stream in container.streams}
    with suppress(av.FFmpegError, OSError, LookupError):  # a damaged file is described as far as it goes
        for packet in container.demux():
            stream = packet.stream
            if stream and stream.type in ("audio", "video") and packet.pts is not None and packet.time_base:
                times[stream.index].append(float(packet.pts * packet.time_base) - origin)
    return [_describe(stream, np.sort(times[stream.index])) for stream in container.streams]


def _describe(stream: Any, times: np.ndarray) -> StreamFacts:
    codec = stream.codec_context
    names = "profile", "bit_rate", "sample_rate", "channels", "width", "height", "pix_fmt"
    details = {name: getattr(codec, name, None) for name in names}
    if stream.type == "video" and stream.average_rate:
        details["frame_rate"] = round(float(stream.average_rate), 3)
    timing: dict[str, Any] = {}
    if len(steps := np.diff(times)):
        # MP4 stretches a packet's stated length over a hole, so the usual step is the measure.
        usual = float(np.quantile(steps, 0.9, method="lower"))
        late = np.flatnonzero(steps - usual > max(_LEAST_GAP, usual / 2))
        listed = np.sort(late[np.argsort(-steps[late])[:MAX_GAPS]])
        timing = {
            "start": round(max(0.0, float(times[0])), 3),
            "end": round(float(times[-1] + usual), 3),
            "gaps": [TimestampGap(round(float(times[i] + usual), 3), round(float(times[i + 1]), 3)) for i in listed],
            "gap_count": len(late),
        }
    stated = {name: value for name, value in details.items() if value}
    name = codec.codec.canonical_name if codec else ""
    return StreamFacts(stream.index, stream.type, name, stated, _tags(stream.metadata), **timing)


def read_credentials(path: Path) -> Credentials:
    """Validate the manifest that is inside the file. Nothing is fetched, and no file beside it is read."""
    status: Status
    try:
        with (
            c2pa.Context.from_dict(_OFFLINE) as context,
            path.open("rb") as file,
            c2pa.Reader(file, context=context) as reader,
        ):
            store = json.loads(reader.json())
    except c2pa.C2paError.ManifestNotFound:
        return Credentials("absent", _MEANINGS["absent"])
    except c2pa.C2paError.NotSupported:
        return Credentials("unsupported", _MEANINGS["unsupported"])
    except c2pa.C2paError as error:
        status = "remote" if str(error).startswith("Remote") else "unreadable"
        return Credentials(status, _MEANINGS[status], [str(error)[:_MAX_TAG]])
    states: dict[str, Status] = {"Valid": "valid", "Trusted": "trusted"}
    status = states.get(store.get("validation_state"), "invalid")
    manifest = store.get("manifests", {}).get(store.get("active_manifest"), {})
    signature = manifest.get("signature_info", {})
    return Credentials(
        status=status,
        meaning=_MEANINGS[status],
        problems=[f"{row.get('code')}: {row.get('explanation', '')}" for row in store.get("validation_status", [])],
        signer=", ".join(filter(None, [signature.get("common_name"), signature.get("issuer")])),
        signed_at=signature.get("time", ""),
        generator=", ".join(map(_software, manifest.get("claim_generator_info", [manifest.get("claim_generator")]))),
        actions=[
            Action(
                row.get("action", ""),
                _software(row.get("softwareAgent")),
                row.get("digitalSourceType", "").split("/")[-1],
            )
            for assertion in manifest.get("assertions", [])
            if assertion.get("label", "").split("__")[0] in ("c2pa.actions", "c2pa.actions.v2")
            for row in assertion.get("data", {}).get("actions", [])
        ],
        ingredients=[row.get("title", "") for row in manifest.get("ingredients", [])],
    )


def _software(agent: dict[str, Any] | str | None) -> str:
    return f"{agent.get('name', '')} {agent.get('version', '')}".strip() if isinstance(agent, dict) else agent or ""
