"""Train the probes of compact weights: four small classifiers on frozen audio features.

They suit a data set with many real generators, such as forge --labelled-speech writes. Run calibrate on the result.
"""

import argparse
from pathlib import Path

from deepfake_loc.cli._label_map import add_label_map_option


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("data", type=Path, nargs="+", metavar="DATA", help="data sets; their training split is used")
    add("--out", type=Path, required=True, metavar="FILE", help="the new checkpoint")
    add("--weights", type=Path, help="a checkpoint or a training run's directory; default: the shipped weights")
    add("--device", help="cpu, cuda or mps; default: a GPU if there is one")
    add("--seed", type=int, default=0, help="random seed; default: %(default)s")
    add_label_map_option(parser)


def run(args: argparse.Namespace) -> int:
    """Write the checkpoint with new probes, and return the exit status."""
    from deepfake_loc.training.probes import train_probes

    train_probes(args.weights, args.data, args.out, args.device, args.seed, args.label_map)
    print(f"Wrote {args.out}. Run deepfake-loc calibrate on it.")
    return 0
