"""The options that choose a passage of a clip."""

import argparse

from deepfake_loc.errors import InputError


def add_passage_options(parser: argparse.ArgumentParser) -> None:
    """Add `--start` and `--end`, whose values are seconds or None."""
    parser.add_argument(
        "--start", type=_parse_time, metavar="TIME", help="analyse only from this time on, such as 75.5 or 1:15.5"
    )
    parser.add_argument("--end", type=_parse_time, metavar="TIME", help="analyse only up to this time")


def _parse_time(text: str) -> float:
    from deepfake_loc.labels.fields import parse_seconds

    try:
        return parse_seconds(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
