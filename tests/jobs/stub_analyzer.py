"""A replacement for the models in a batch's worker processes, so that tests of process handling import no torch."""

from pathlib import Path

import deepfake_loc
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.container import probe_media
from deepfake_loc.timeline import Analysis, Media


def resolve_weights_path(_weights):
    return Path(deepfake_loc.__file__).with_name("weights") / "weights.safetensors"


class Analyzer:
    """Opens a clip as the real analyzer does, and returns an empty result under the shipped weights' identity."""

    def __init__(self, weights, _device):
        weights_sha256 = compute_sha256(resolve_weights_path(weights))
        self._model_info = {"version": deepfake_loc.__version__, "weights_sha256": weights_sha256}

    def __call__(self, path, _on_progress, **_passage):
        duration = probe_media(path).duration
        media = Media(path.name, compute_sha256(path), duration, has_audio=True)
        return Analysis(media, "no_signs_found", [], [], {}, model=self._model_info)
