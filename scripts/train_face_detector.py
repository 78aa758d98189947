"""Train the face detector by distillation from YuNet.

    python scripts/train_face_detector.py MEDIA_DIRECTORY YUNET.onnx deepfake_loc/weights/face-detector.safetensors

The directory holds unlabelled images and videos, with and without faces. The model is `onnx/yunet_n_640_640.onnx` of
github.com/ShiqiYu/libfacedetection.train.
"""

import argparse
from pathlib import Path

import torch

from deepfake_loc.training.face_detector import build_network, label_images, save_network, train_network
from deepfake_loc.training.face_examples import Teacher


def main() -> None:
    """Label the media with the teacher, train a new network on them, and write its weights."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("media_directory", type=Path)
    parser.add_argument("teacher", type=Path, help="YuNet's ONNX file")
    parser.add_argument("output", type=Path, help="the file for the weights, which is replaced")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    images = label_images(args.media_directory, Teacher(args.teacher))
    torch.manual_seed(args.seed)
    network = build_network()
    train_network(network, images, args.steps, args.seed)
    save_network(network, args.output)


if __name__ == "__main__":
    main()
