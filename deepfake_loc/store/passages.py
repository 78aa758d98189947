"""The results of the passages that a user had analysed. They are kept apart from the whole clip's result."""

from pathlib import Path

from deepfake_loc.store.filesystem import read_json, remove_when_unused, write_json
from deepfake_loc.store.project import Clip
from deepfake_loc.timeline import Analysis, Passage


def format_passage_key(passage: Passage) -> str:
    """Return the identifier of `passage`: its start and end in milliseconds."""
    return f"{round(1000 * passage.start)}-{round(1000 * passage.end)}"


class PassageStore:
    """The files in the `passages` directory of `clip`: a result for each passage, and the latest request."""

    def __init__(self, clip: Clip) -> None:
        self._directory = clip.directory / "passages"
        self._request_path = self._directory / "request.json"

    def save_request(self, passage: Passage) -> None:
        """Record which `passage` the clip's next "passage" job analyses."""
        write_json(self._request_path, vars(passage))

    def read_request(self) -> Passage | None:
        document = read_json(self._request_path)
        return document and Passage(**document)

    def save_analysis(self, analysis: Analysis) -> None:
        """Store `analysis`, replacing any earlier result for the same passage."""
        assert analysis.passage
        analysis.save(self._directory / f"{format_passage_key(analysis.passage)}.json")

    def list_result_paths(self) -> dict[str, Path]:
        """Return the path of each result's JSON by its passage's key, in time order."""
        paths = {path.stem: path for path in self._directory.glob("[0-9]*-[0-9]*.json")}
        return {key: paths[key] for key in sorted(paths, key=lambda key: tuple(map(int, key.split("-"))))}

    def load_all(self) -> list[Analysis]:
        """Return every passage's result, without its curves and maps, in time order."""
        return [Analysis.load(path, arrays=False) for path in self.list_result_paths().values()]

    def delete_result(self, key: str) -> None:
        """Remove the result with this `key`, if there is one."""
        if path := self.list_result_paths().get(key):
            remove_when_unused(path)
            remove_when_unused(path.with_suffix(".npz"))
