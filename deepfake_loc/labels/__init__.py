"""Read and write labels in the formats of annotation tools and data sets. docs/labels.md describes each format."""

from deepfake_loc.labels.exchange import FORMATS, Format, read_label_sets, read_labels, write_label_sets, write_labels
from deepfake_loc.labels.label_set import LabelSet
from deepfake_loc.labels.vocabulary import LABEL_CLASSES, LabelClass, LabelMap, UnknownLabelsError

__all__ = [
    "FORMATS",
    "LABEL_CLASSES",
    "Format",
    "LabelClass",
    "LabelMap",
    "LabelSet",
    "UnknownLabelsError",
    "read_label_sets",
    "read_labels",
    "write_label_sets",
    "write_labels",
]
