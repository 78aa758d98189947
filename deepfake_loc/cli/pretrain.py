"""Pretrain the compact preset's pitch front end on the pairs that forge --pairs writes.

Run it again with the same options to resume. Give the result to train --init.
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, nargs="+", metavar="DATA", help="a directory that forge wrote")
    add("--out", type=Path, required=True, metavar="DIR", help="the run's directory")
    add("--steps", type=int, default=2000, metavar="N", help="default: %(default)s")
    add("--device", help="default: a GPU if there is one")
    add("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    from deepfake_loc.training.pretrain import pretrain

    print(f"Wrote {pretrain(args.data, args.out, args.steps, args.device, args.seed)}")
    return 0
