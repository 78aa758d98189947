"""Fit a checkpoint's scores and thresholds on validation clips, and record its error rates."""

import argparse
from pathlib import Path

from deepfake_loc.cli._label_map import add_label_map_option


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("weights", type=Path, metavar="WEIGHTS", help="a checkpoint or a training run's directory")
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help="data sets; their validation split is used")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the calibrated checkpoint")
    parser.add_argument(
        "--measure-on", type=Path, metavar="DATA", help="a test set for the error rates; nothing is fitted on it"
    )
    parser.add_argument(
        "--test-set-description",
        metavar="TEXT",
        help='what results say about the clips behind the error rates, after "N clips": for example "from our archive"',
    )
    parser.add_argument("--device", help="cpu, cuda or mps; default: a GPU if there is one")
    add_label_map_option(parser)


def run(args: argparse.Namespace) -> int:
    """Write the calibrated checkpoint, print its error rates, and return the exit status."""
    from deepfake_loc.training.calibrate import calibrate_checkpoint

    print(
        calibrate_checkpoint(
            args.weights, args.data, args.out, args.device, args.measure_on, args.test_set_description, args.label_map
        )
    )
    return 0
