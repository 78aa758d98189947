"""The real app, with a stub in place of the models that always gives the same result, in a killable process."""

import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

from deepfake_loc.cli import main
from deepfake_loc.jobs import tasks
from deepfake_loc.media.container import probe_media
from deepfake_loc.store import PROJECT_OWNER, Store
from deepfake_loc.timeline import Analysis, Curve, Media, Segment

FINDING = Segment(0.4, 0.8, 0.9, id="m1")
WEAK_PROPOSAL = Segment(1.4, 1.8, 0.3)


def make_stub_analysis(clip, findings=(FINDING,), proposals=(WEAK_PROPOSAL,), media=None, has_map=True):
    """Return an analysis of `clip` with these `findings`. Its start curve peaks at 1.0 s, its end curve at 1.6 s.

    Without `has_map` it has no boundary map.
    """
    if media is None:
        info = probe_media(clip.media_path)
        media = Media(clip.name, clip.sha256, info.duration, bool(info.audio_stream_count), info.has_video)
    frame_indices = np.arange(round(media.duration * 25))
    peaks_by_edge = {"start": frame_indices == 25, "end": frame_indices == 39}
    return Analysis(
        media,
        "signs_found" if findings else "no_signs_found",
        list(findings),
        [*findings, *proposals],
        {"audio": Curve(25, np.float32(0.4 + 0.3 * np.sin(frame_indices / 7))), "visual": None},
        curves={f"hbmnet.audio.{edge}": Curve(25, np.float32(peak)) for edge, peak in peaks_by_edge.items()},
        maps={"hbmnet.audio": Curve(25, np.zeros((60, len(frame_indices)), np.float16))} if has_map else {},
    )


def add_analyzed_clip(store, path, *findings, name=None, has_map=False):
    """Add the file at `path` to the project with its previews and these `findings`, and return its clip."""
    clip = store.add_clip(PROJECT_OWNER, path, name)
    tasks.load_preview(store)(clip, lambda *_: None)
    store.save_analysis(clip, make_stub_analysis(clip, findings, has_map=has_map))
    return clip


def load_stub_analysis(store):
    return lambda clip, _: store.save_analysis(clip, make_stub_analysis(clip, has_map=False))


class StubServer:
    """The app on the project in `project_directory`, with a `store` of the test's own on the same project."""

    def __init__(self, project_directory):
        self.project = project_directory
        self.store = Store(project_directory)
        self.url = "http://127.0.0.1:0"
        self.start()

    def start(self):
        """Start the app: at first on a free port, and after `kill` on the same port again."""
        options = ["--no-browser", "--host", "127.0.0.1", "--port", self.url.rpartition(":")[2]]
        command = [sys.executable, "-m", __name__, "app", "--project", self.project, *options]
        self._process = subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)
        self.url = re.search(r"http://127\.0\.0\.1:\d+", self._process.stdout.readline())[0]

    def kill(self):
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    stub_loaders = {"preview": tasks.load_preview, "analysis": load_stub_analysis}
    with patch.object(tasks, "build_task_loaders", return_value=stub_loaders):
        main()
