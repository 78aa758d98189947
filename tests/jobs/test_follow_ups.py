import pytest

from deepfake_loc.analysis import transcript
from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.jobs.follow_ups import transcribe_clip
from deepfake_loc.store import Store
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.filesystem import read_json
from tests.media.synthetic import write_clip

SPEECH_PATH = next(example.path for example in EXAMPLES if example.path.name == "reading.flac")


def test_transcribe_clip_loads_model_only_for_speech(tmp_path, monkeypatch):
    model_directory = tmp_path / "model"
    model_directory.mkdir()
    for name in transcript._REQUIRED_MODEL_FILES:
        (model_directory / name).touch()  # empty, so that loading the model fails
    monkeypatch.setenv("DEEPFAKE_LOC_WHISPER", str(model_directory))
    store = Store(tmp_path / "project")

    def transcribe_words(path):
        clip = store.add_clip("owner", path)
        store.save_result(clip, "analysis", {"media": {"name": "", "sha256": "", "duration": 2}})
        transcribe_clip(store, clip, lambda *_: None)
        return read_json(Attachments(clip).transcript_path)["words"]

    assert transcribe_words(write_clip(tmp_path / "beep.flac", video=None, audio="flac")) == []
    with pytest.raises(InputError, match="cannot be loaded"):
        transcribe_words(SPEECH_PATH)
