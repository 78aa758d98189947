"""The options that `train` and `finetune` share."""

import argparse
from pathlib import Path
from typing import Any

from deepfake_loc.cli._label_map import add_label_map_option


def parse_init_path(name: str) -> Path:
    """Return the path that an `--init` value names. "shipped" is the default weights, unless such a path exists."""
    from deepfake_loc.models.checkpoint import DEFAULT_WEIGHTS_PATH

    return DEFAULT_WEIGHTS_PATH if name == "shipped" and not Path(name).exists() else Path(name)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the shared options to a subcommand's `parser`."""
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the run's directory")
    add(
        "--config", action="append", default=[], metavar="FILE", help="a TOML file of settings, or a shipped one's name"
    )
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one setting, such as hbmnet.fpg=false")
    add("--steps", type=int, metavar="N", help="the number of optimizer steps")
    add("--batch", type=int, metavar="N", help="clips in a step, over all processes; default: 8")
    add("--micro-batch", type=int, metavar="N", help="clips in one forward pass, for gradient accumulation")
    add("--precision", choices=["float32", "bfloat16", "float16"], help="default: float32")
    add("--freeze", nargs="+", metavar="MODULE", help="modules that are not updated, such as sound_views and face")
    add("--workers", type=int, metavar="N", help="data loader processes; default: 0")
    add(
        "--cache",
        type=Path,
        metavar="DIR",
        help="for face crops and long clips' audio; default: in the run's directory",
    )
    add("--device", help="cpu, cuda or mps; default: a GPU if there is one")
    add("--seed", type=int, help="default: 0")
    add_label_map_option(parser)


def get_settings_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the shared options in `args` by their dotted config keys, with None for those not given."""
    recipe_options = {f"training.{name}": getattr(args, name) for name in ("batch", "micro_batch", "precision")}
    return recipe_options | {name: getattr(args, name) for name in ("steps", "freeze", "workers", "seed")}
