"""The `--label-map` option of the commands that read label files."""

import argparse
from typing import Any


class _LabelMapAction(argparse.Action):
    """Add one `LABEL=CLASS` argument to the dict in the option's destination."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        from deepfake_loc.labels import LABEL_CLASSES

        label, separator, label_class = value.rpartition("=")
        label_class = label_class.strip().lower()
        if not separator or label_class not in LABEL_CLASSES:
            raise argparse.ArgumentError(self, f"expected LABEL=fake, LABEL=real or LABEL=ignore, not {value!r}")
        label_map = getattr(namespace, self.dest) or {}
        if label_map.setdefault(label, label_class) != label_class:
            raise argparse.ArgumentError(self, f"{label!r} is mapped to both {label_map[label]} and {label_class}")
        setattr(namespace, self.dest, label_map)


def add_label_map_option(parser: argparse.ArgumentParser) -> None:
    """Add the repeatable `--label-map` option. `args.label_map` is then None or a `label_map` for `read_labels`."""
    parser.add_argument(
        "--label-map",
        metavar="LABEL=CLASS",
        action=_LabelMapAction,
        help="map a label to fake, real or ignore, as in ok=real; repeat for each label; '*' matches any unknown label",
    )
