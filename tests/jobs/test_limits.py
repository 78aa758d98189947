import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.limits import check_duration_limit
from deepfake_loc.store import Store
from tests.media.synthetic import write_clip


def test_check_duration_limit_adds_up_concatenated_recordings(tmp_path):
    store = Store(tmp_path / "project")
    single_path, concatenated_path = write_clip(tmp_path / "single.ts"), tmp_path / "concatenated.ts"
    concatenated_path.write_bytes(2 * single_path.read_bytes())
    clip = store.add_clip("owner", single_path)
    check_duration_limit(store, clip, concatenated_path)  # the clip has no limit yet
    store.save_result(clip, "limits", {"seconds": 3})
    check_duration_limit(store, clip, single_path)
    with pytest.raises(InputError, match="longer than this server's limit"):
        check_duration_limit(store, clip, concatenated_path)
