"""Distillation of the face detector. The shipped detector stands in for YuNet, which is not in the repository."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import safetensors.numpy
import torch

from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media import face_detector
from deepfake_loc.media.face_detector import FaceDetector, load_default_detector
from deepfake_loc.media.video import stream_video
from deepfake_loc.training.face_detector import (
    build_network,
    compute_losses,
    label_images,
    run_network,
    save_network,
    train_network,
)
from deepfake_loc.training.face_examples import LabelledImage, Teacher, TileSampler


@pytest.fixture(scope="module")
def labelled_images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    cv2.imwrite(
        directory / "statement-0.png", next(stream_video(next(e.path for e in EXAMPLES if ".mp4" in e.path.name)))
    )
    teacher = SimpleNamespace(detect_faces=lambda image: load_default_detector().detect_faces(image, 30, 0.75))
    return label_images(directory, teacher)


def test_train_network_lowers_the_loss_and_saves_weights_that_numpy_runs_alike(labelled_images, tmp_path):
    sampler = TileSampler(labelled_images, np.random.default_rng(9))
    image, targets, weights = map(np.hstack, zip(*(sampler.sample_tile() for _ in range(12)), strict=True))

    def compute_total_loss():
        losses = compute_losses(run_network(network, image), torch.from_numpy(targets), torch.from_numpy(weights))
        return sum(loss.sum().item() for loss in losses.values())

    torch.manual_seed(0)
    network = build_network()
    initial_loss = compute_total_loss()
    train_network(network, labelled_images, step_count=4)
    assert compute_total_loss() < initial_loss

    odd_image = labelled_images[0].image[:101, :75]
    expected = run_network(network.eval(), odd_image).detach().numpy()
    save_network(network, tmp_path / "weights.safetensors")
    actual = FaceDetector(safetensors.numpy.load_file(tmp_path / "weights.safetensors")).compute_outputs(odd_image)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_sample_tile_puts_the_landmark_targets_on_the_augmented_face(labelled_images):
    sampler = TileSampler(labelled_images, np.random.default_rng(0))
    errors_in_cells = []
    for tile in (sampler.sample_tile() for _ in range(40)):
        errors = np.abs(load_default_detector().compute_outputs(tile.image) - tile.targets)
        is_positive = tile.targets[..., face_detector.FACE_LOGIT_CHANNEL] == 1
        errors_in_cells.extend(errors[is_positive][:, face_detector.POINT_CHANNELS].mean(1))
    assert len(errors_in_cells) > 20 and np.mean(errors_in_cells) < 0.25


def test_training_names_a_missing_teacher_and_images_without_faces(tmp_path):
    with pytest.raises(InputError, match="no YuNet model"):
        Teacher(tmp_path / "absent.onnx")
    with pytest.raises(InputError, match="no face in the 1 training images"):
        train_network(build_network(), [LabelledImage(np.zeros((64, 64, 3), np.uint8), [], "black")], step_count=1)
