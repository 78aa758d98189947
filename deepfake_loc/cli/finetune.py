"""Fine-tune the shipped weights on a new generator or a project's labels, and print error rates before and after.

SOURCE is a project's directory, another labelled data set, or a directory with genuine/NAME and synthetic/NAME.
Two fifths of it are held out. `analyze` and `app` load the result with --weights.
"""

import argparse
from pathlib import Path

from deepfake_loc.cli import _training


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE")
    _training.add_arguments(parser)
    add("--init", default="shipped", metavar="WEIGHTS", help="calibrated weights to start from; default: %(default)s")
    add("--replay", type=Path, nargs="+", default=[], metavar="DATA", help="data sets to mix in, against forgetting")
    add("--blend", type=float, default=0.5, metavar="FRACTION", help="of the change to keep; default: %(default)s")


def run(args: argparse.Namespace) -> int:
    """Fine-tune, print each track's report, and return the exit status."""
    from deepfake_loc.models.checkpoint import WEIGHTS_FILE_NAME, Checkpoint
    from deepfake_loc.training.config import RunConfig, load_settings
    from deepfake_loc.training.finetune import finetune

    initial_path = _training.parse_init_path(args.init)
    options = _training.get_settings_options(args) | {"preset": Checkpoint.load(initial_path).config.preset}
    config = RunConfig.from_settings(
        load_settings(["finetune", *args.config], args.set, options),
        data_paths=[args.source],
        output_directory=args.out,
        init_paths=[initial_path],
        cache_directory=args.cache,
        device=args.device,
        label_map=args.label_map,
    )
    for report in finetune(config, args.blend, args.replay, args.command_line):
        print(report)
    print(f"Wrote {args.out / WEIGHTS_FILE_NAME}")
    return 0
