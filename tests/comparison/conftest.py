import pytest

from benchmarks.compare_copies import Clip
from deepfake_loc.examples import EXAMPLES

PATHS = {example.path.name: example.path for example in EXAMPLES}


@pytest.fixture(scope="session")
def example_paths():
    """The examples by file name."""
    return PATHS


@pytest.fixture(scope="session")
def reading():
    return Clip.read(PATHS["reading.flac"])


@pytest.fixture(scope="session")
def statement():
    return Clip.read(PATHS["statement.mp4"])


@pytest.fixture(scope="session")
def other_speaker(statement):
    """Another person's speech."""
    return Clip(statement.waveform, [])
