import pytest

from deepfake_loc.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "project")
