"""The playable audio of each of a clip's audio sources, for clips that have several."""

from dataclasses import dataclass
from pathlib import Path

from deepfake_loc.store.filesystem import read_json, write_json
from deepfake_loc.store.project import Clip
from deepfake_loc.timeline import SourceReport


@dataclass(frozen=True)
class PlayableSource:
    key: str
    name: str  # as in `Segment.source`
    title: str  # the stream's tag, which is untrusted text


def format_source_key(source: SourceReport) -> str:
    """Return the identifier of `source`, from its stream and channel indices."""
    return f"{source.stream}-{'mix' if source.channel is None else source.channel}"


class SourceStore:
    """The `sources` directory of `clip`: an MP4 for each source, and the list of those that are complete."""

    def __init__(self, clip: Clip) -> None:
        self._directory = clip.directory / "sources"
        self._index_path = self._directory / "index.json"

    def get_audio_path(self, key: str) -> Path:
        return self._directory / f"{key}.mp4"

    def list_playable(self) -> list[PlayableSource]:
        return [PlayableSource(**row) for row in read_json(self._index_path) or ()]

    def add_playable(self, source: SourceReport) -> None:
        """List `source`, whose audio file must be complete. Only the analysis worker calls this."""
        added = PlayableSource(format_source_key(source), source.name, source.title)
        write_json(self._index_path, [vars(playable) for playable in (*self.list_playable(), added)])
