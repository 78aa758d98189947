"""The options that say how to read another model's per-frame scores."""

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from deepfake_loc.errors import InputError

if TYPE_CHECKING:
    from deepfake_loc.evaluation.score_files import ScoreFormat

_HELP_BY_FIELD = {
    "rate": "frames per second of per-frame scores",
    "classes": "the class that each of their columns scores: fake, real, real,fake or fake,real",
    "scale": "probability, logit or log-probability, if their values do not tell",
}


def add_score_format_options(parser: argparse._ActionsContainer, has_named_systems: bool = False) -> None:
    """Add `--score-rate`, `--score-classes` and `--score-scale`. With `has_named_systems`, each takes a NAME= too."""
    for field, help_text in _HELP_BY_FIELD.items():
        metavar = f"{'[NAME=]' if has_named_systems else ''}{field.upper()}"
        parser.add_argument(f"--score-{field}", action="append", default=[], metavar=metavar, help=help_text)


def parse_score_formats(args: argparse.Namespace, system_names: Collection[str]) -> dict[str, ScoreFormat]:
    """Return the format of each of `system_names` from `args`. NAME=VALUE overrides a VALUE for all systems."""
    from deepfake_loc.evaluation.score_files import ScoreFormat, parse_classes, parse_scale
    from deepfake_loc.labels.fields import parse_number
    from deepfake_loc.labels.reading import error_location

    parsers: dict[str, Any] = {"rate": parse_number, "classes": parse_classes, "scale": parse_scale}
    fields_by_name: dict[str, dict[str, Any]] = {name: {} for name in ("", *system_names)}
    for field, parse_value in parsers.items():
        for option in getattr(args, f"score_{field}"):
            name, _, value = option.rpartition("=")
            with error_location(f"--score-{field}"):
                if name not in fields_by_name:
                    raise InputError(f"no --predictions is called {name}.")
                fields_by_name[name][field] = parse_value(value)
    return {name: ScoreFormat(**fields_by_name[""] | fields_by_name[name]) for name in system_names}
