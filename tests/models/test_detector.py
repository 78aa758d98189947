import pytest
import torch
import torchaudio
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from deepfake_loc.errors import InputError
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.config import PRESETS, T3TracerConfig
from deepfake_loc.models.detector import SAMPLES_PER_VIDEO_FRAME, select_device
from deepfake_loc.models.frontends.paper import SpeechEncoder
from deepfake_loc.models.layers import make_frame_mask, reverse_frames, run_frontend
from tests.models.factories import build_detector, make_random_faces


@torch.no_grad()
def compute_outputs(detector, waveforms, faces, lengths, batch_index):
    """Return every output for one clip of a batch, without its padding."""
    audio = detector.forward_audio(waveforms, lengths)
    video = detector.forward_video(faces, lengths, audio.encoded)
    frames = slice(int(lengths[batch_index]))
    audio_frames = slice(2 * frames.stop)
    outputs = [
        audio.tracer.frame_logits[batch_index, audio_frames],
        audio.tracer.boundary_logits[batch_index, audio_frames],
        video.fused.distance[batch_index, frames],
    ]
    for stem in (audio.stem, video.stem, video.fused):
        outputs.append(stem.frame_logits[:, batch_index, frames])
        outputs.append(stem.curves[batch_index, :, frames])
        outputs.append(stem.boundary_map[batch_index, :, frames])
    return outputs


@pytest.mark.parametrize("preset", PRESETS)
def test_detector_output_does_not_depend_on_padding_or_other_clips(preset):
    detector = build_detector(preset).eval()
    waveforms = torch.randn(2, 14 * SAMPLES_PER_VIDEO_FRAME)  # the padding is noise, not zeros
    faces = make_random_faces(preset, 2, 14)
    batched = compute_outputs(detector, waveforms, faces, torch.tensor([14, 9]), 1)
    expected = compute_outputs(
        detector, waveforms[1:, : 9 * SAMPLES_PER_VIDEO_FRAME], faces[1:, :9], torch.tensor([9]), 0
    )
    torch.testing.assert_close(batched, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("backward", "expected"),
    [(False, [[-7, -1, 0, 0], [1, 1, 7, 7]]), (True, [[-1, -7, 0, 0], [7, 7, 1, 1]])],
)
def test_run_frontend_trains_batch_norm_on_the_whole_batch_and_never_on_padding(backward, expected):
    """With the first clip repeated, the batch has mean 10 and standard deviation 5."""
    frontend = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.BatchNorm1d(1, eps=1e-12, momentum=1)).train()
    inputs = torch.tensor([[3.0, 9, 1000, 1000], [11, 11, 17, 17]])
    features = run_frontend(frontend, inputs, torch.tensor([2, 4]), 4, backward)
    torch.testing.assert_close(features[:, 0], torch.tensor(expected) / 5)
    assert (frontend[1].running_mean.item(), frontend[1].num_batches_tracked.item()) == (10, 1)


def test_reverse_frames_leaves_the_padding_at_the_end():
    x = torch.tensor([[[1, 2, 3, 0, 0]], [[1, 2, 3, 4, 5]]])
    mask = make_frame_mask(torch.tensor([3, 5]), 5)
    assert reverse_frames(x, mask).tolist() == [[[3, 2, 1, 0, 0]], [[5, 4, 3, 2, 1]]]


class TensorTypeRecorder(TorchDispatchMode):
    """Records the device type and the dtype of every tensor that an operation returns."""

    def __init__(self):
        super().__init__()
        self.device_types, self.dtypes = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self.device_types.add(leaf.device.type)
                self.dtypes.add(leaf.dtype)
        return result


def test_shipped_detector_stays_on_its_device_and_uses_only_dtypes_of_mps(monkeypatch):
    def resample_on_cpu(*arguments):  # torchaudio moves its constants itself
        with torch.device("cpu"):
            return torchaudio.functional.resample(*arguments)

    for module in ("spectral_features", "pitch_features"):
        monkeypatch.setattr(f"deepfake_loc.models.frontends.{module}.resample", resample_on_cpu)
    detector = Checkpoint.load().build_detector()
    inputs = torch.randn(1, 14 * SAMPLES_PER_VIDEO_FRAME), make_random_faces("compact", 1, 14), torch.tensor([14])
    compute_outputs(detector, *inputs, 0)  # fills the caches, which are moved to the device when built
    with torch.device("meta"), TensorTypeRecorder() as recorder:  # a tensor created without a device goes to "meta"
        compute_outputs(detector, *inputs, 0)
    assert recorder.device_types == {"cpu"}
    assert not {torch.float64, torch.complex128} & recorder.dtypes


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "mps:99", "meta"])
def test_select_device_names_a_device_that_is_absent(name):
    with pytest.raises(InputError, match=name):
        select_device(name)


def test_speech_encoder_loads_its_weights_from_a_directory(tmp_path):
    encoder = build_detector("paper", ["t3tracer"]).speech_encoder.eval()
    encoder.model.save_pretrained(tmp_path)
    waveforms = torch.randn(1, 3200)
    features = SpeechEncoder(T3TracerConfig(encoder=str(tmp_path))).eval()(waveforms)
    assert features.shape == (1, 32, 10)
    torch.testing.assert_close(features, encoder(waveforms))
