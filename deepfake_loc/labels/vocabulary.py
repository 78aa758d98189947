"""Classify label texts as fake or real. A label that is not known is reported, never guessed."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast, get_args
from unicodedata import normalize

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import TRACK_PATTERN, find_track, normalize_heading, normalize_text, parse_span
from deepfake_loc.timeline import Segment, Track

LabelClass = Literal["fake", "real", "ignore"]
type LabelMap = Mapping[str, str]  # label text to one of LABEL_CLASSES

LABEL_CLASSES: tuple[LabelClass, ...] = get_args(LabelClass)
WILDCARD = "*"  # the key of a label map that matches every label that is otherwise unknown

_MAX_LABELS_IN_MESSAGE = 20
_CACHE_SIZE = 4096

_REAL_WORDS = "real|genuine|authentic|bona[ _-]?fide|pristine|unmodified|unaltered|no[nt]?[ _-]fake"
_FAKE_WORDS = (
    "faked?|deep[ _-]?fake|spoof(?:ed)?|synthetic|synthesi[sz]ed|forged|forgery|manipulated|tampered"
    "|(?:ai[ _-])?generated|cloned|tts|voice[ _-]clone|face[ _-]?swap|not[ _-](?:real|genuine)"
)
# The form that `format_label` writes. Its note is free text and has no effect on the class.
_EXPORTED_LABEL = re.compile(rf"(?:fake|spoof)(?:[ \xa0_]({TRACK_PATTERN}))?(?::[\s\xa0]?(.*))?", re.I | re.S | re.A)
_KNOWN_LABEL = re.compile(
    rf"(?P<head>(?:(?:{TRACK_PATTERN})[\s_-])?(?:(?P<real>{_REAL_WORDS})|{_FAKE_WORDS})(?:[\s_-](?:{TRACK_PATTERN}))?)"
    r"(?:[\s_]?#?0?[1-9]\d*)?"  # a sequence number, as in "real 2"
    r"(?:\.|(?P<remark>\s?[:,;(].*|\s[-\u2013\u2014]\s.*))?",
    re.S,
)
_ANY_REAL_WORD = re.compile(rf"\b(?:{_REAL_WORDS})\b")
_ANY_FAKE_WORD = re.compile(rf"\b(?:{_FAKE_WORDS})\b")
_DOUBT = re.compile(r"\?|\b(?:unsure|not sure|uncertain|unclear|maybe|perhaps|possibly|rejected|false (?:pos|alarm))")
_NEGATION = re.compile(r"\W*(?:no|not|false|0)\W*")

_TRUE_VALUES = frozenset({"true", "yes", "y", "t", "1", "1.0"})
_FALSE_VALUES = frozenset({"false", "no", "n", "f", "0", "0.0"})
_VERDICT_HEADING = re.compile(r"(?:\w+_)?(?:labels?|class|verdict|decision|judge?ment|truth|authenticity)")
_DESCRIPTION_HEADING = re.compile(r"text|annotation|type|kind|category|tags?|result|assessment|target|value")
_TRANSCRIPT_HEADING = re.compile(r"(?:\w+_)?(?:words?|tokens?|phones?|phonemes?|syllables?|transcript(?:ion)?)")


class UnknownLabelsError(InputError):
    """A file has labels that are neither known words nor keys of `label_map`. `labels` lists all of them."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels: list[str] = list(labels)
        listing = ", ".join(f"{label!r:.60}" for label in self.labels[:_MAX_LABELS_IN_MESSAGE])
        if len(self.labels) > _MAX_LABELS_IN_MESSAGE:
            listing += f" and {len(self.labels) - _MAX_LABELS_IN_MESSAGE:,} more"
        example = min(self.labels, key=len)
        super().__init__(
            f"these labels are not known to mean fake or real: {listing}. Map each to fake, real or ignore, as in "
            f"--label-map {shlex.quote(f'{example}=real')}, or label_map={{{example!r}: 'real'}} in Python."
        )


class Label(NamedTuple):
    """One text that is attached to a span or a clip.

    `heading` is the name of its column, JSON key, tier or Label Studio control. An `optional` label, such as a free
    description, need not be known if another label of the same span is.
    """

    text: str
    heading: str = ""
    optional: bool = False


@dataclass(frozen=True)
class Classification:
    """What the labels of one span say. `track` is None if they name no track."""

    label_class: LabelClass
    track: Track | None = None
    note: str = ""


def format_label(segment: Segment, *, with_track: bool) -> str:
    """Return the label of `segment` for formats that have one text per span: "fake visual: the note"."""
    head = f"fake {segment.track}" if with_track else "fake"
    return f"{head}: {segment.note}" if segment.note else head


def _normalize_label(text: str) -> str:
    """Return the form in which labels are compared: NFKC, case-folded, with single spaces."""
    return " ".join(normalize("NFKC", text).casefold().split())


@lru_cache(_CACHE_SIZE)
def classify_known_label(text: str) -> Classification | None:
    """Classify `text` by the built-in words for fake and real, or return None if it is not one of them.

    A track, a sequence number and a remark may accompany the word. A remark that doubts or contradicts it, as in
    "fake (maybe)" or "real, then fake", makes the label unknown.
    """
    text = text.strip()
    if exported := _EXPORTED_LABEL.fullmatch(text):
        return Classification("fake", find_track(exported[1] or ""), exported[2] or "")
    match = _KNOWN_LABEL.fullmatch(_normalize_label(text))
    if not match:
        return None
    remark = match["remark"] or ""
    opposite_word = _ANY_FAKE_WORD if match["real"] else _ANY_REAL_WORD
    if opposite_word.search(remark) or _DOUBT.search(remark) or _NEGATION.fullmatch(remark):
        return None
    is_plain_fake = not remark and _EXPORTED_LABEL.fullmatch(match[0].removesuffix("."))
    return Classification("real" if match["real"] else "fake", find_track(match["head"]), "" if is_plain_fake else text)


@lru_cache(_CACHE_SIZE)
def get_heading_polarity(heading: str) -> LabelClass | None:
    """Return the class that true stands for under a `heading` such as "is_fake" or "Genuine?", or None."""
    known = classify_known_label(re.sub(r"^(?:is|has)_?|(?<=_)is_", "", normalize_heading(heading)))
    return known.label_class if known else None


@lru_cache(_CACHE_SIZE)
def is_verdict_heading(heading: str) -> bool:
    """Return whether every value under `heading` is meant to say fake or real, as under "label" or "is_fake"."""
    return bool(_VERDICT_HEADING.fullmatch(normalize_heading(heading)) or get_heading_polarity(heading))


def is_description_heading(heading: str) -> bool:
    """Return whether values under `heading`, such as "type", are the labels if the span has no verdict."""
    return _DESCRIPTION_HEADING.fullmatch(normalize_heading(heading)) is not None


def is_transcript_heading(heading: str) -> bool:
    """Return whether `heading` holds spoken words, like a forced aligner's tiers, and therefore no labels."""
    return _TRANSCRIPT_HEADING.fullmatch(normalize_heading(heading)) is not None


def is_boolean(text: str) -> bool:
    """Return whether `text` is a spelling of true or false."""
    return _normalize_label(text) in _TRUE_VALUES | _FALSE_VALUES


class LabelClassifier:
    """Classifies labels by `label_map`, then by the built-in words, and collects the unknown ones.

    `label_map` maps label texts, in any letter case, to "fake", "real" or "ignore".
    """

    def __init__(self, label_map: LabelMap | None = None) -> None:
        self._label_map: dict[str, LabelClass] = {}
        self._unknown_labels: dict[str, str] = {}  # normalized text to its first spelling
        for text, label_class in (label_map or {}).items():
            if label_class not in LABEL_CLASSES:
                raise InputError(f"label_map maps {text!r} to {label_class!r}. Expected fake, real or ignore.")
            previous = self._label_map.setdefault(_normalize_label(str(text)), cast(LabelClass, label_class))
            if previous != label_class:
                raise InputError(f"label_map maps {text!r} to both {previous} and {label_class}.")

    def look_up(self, text: str) -> Classification | None:
        """Classify one label text by the label map or else the built-in words. Return None if it is unknown."""
        if self._label_map and (label_class := self._label_map.get(_normalize_label(text))):
            known = classify_known_label(text)
            return Classification(label_class, known.track if known else None, known.note if known else text.strip())
        return classify_known_label(text)

    def _apply_polarity(self, label: Label) -> str:
        """Return the text to classify. Under a heading such as "is_fake", a boolean becomes "fake" or "real".

        Any other unknown value there is qualified with the heading, as in "is_fake=maybe".
        """
        polarity = get_heading_polarity(label.heading)
        if polarity is None or self.look_up(label.text):
            return label.text.strip()
        if not is_boolean(label.text):
            return f"{normalize_text(label.heading)}={label.text.strip()}"
        is_true = _normalize_label(label.text) in _TRUE_VALUES
        return "fake" if is_true == (polarity == "fake") else "real"

    def classify(self, labels: Iterable[Label]) -> Classification | None:
        """Combine the `labels` of one span or clip. Return None if all of them are empty.

        Unknown labels are recorded for `raise_for_unknown_labels`, and give the class "ignore" until then. Labels that
        say both fake and real about the same track raise `InputError`.
        """
        known: list[Classification] = []
        required_unknown: list[str] = []
        optional_unknown: list[str] = []
        for label in labels:
            if not (text := self._apply_polarity(label)):
                continue
            if found := self.look_up(text):
                known.append(Classification(found.label_class, found.track or find_track(label.heading), found.note))
            elif label.optional and not _DOUBT.search(_normalize_label(text)):
                optional_unknown.append(text)
            else:
                required_unknown.append(text)

        has_verdict = any(found.label_class != "ignore" for found in known)
        unknown = required_unknown if has_verdict else required_unknown + optional_unknown
        if WILDCARD in self._label_map:
            known += [Classification(self._label_map[WILDCARD], note=text) for text in unknown]
        elif unknown:
            for text in unknown:
                self._unknown_labels.setdefault(_normalize_label(text), text)
            return Classification("ignore")
        return _merge_classifications(known) if known else None

    def create_segment(
        self, start: Any, end: Any, labels: Iterable[Label], track: Track = "audio", author: str = ""
    ) -> Segment | None:
        """Return the fake segment from `start` to `end`, or None if its `labels` are real or ignored.

        A span without a label is fake. `track` applies unless a label or its heading names another.
        """
        start, end = parse_span(start, end)
        found = self.classify(labels) or Classification("fake")
        if found.label_class != "fake":
            return None
        return Segment(start, end, track=found.track or track, origin="import", author=author, note=found.note)

    def raise_for_unknown_labels(self) -> None:
        """Raise `UnknownLabelsError` if `classify` has met any unknown label."""
        if self._unknown_labels:
            raise UnknownLabelsError(self._unknown_labels.values())


def _merge_classifications(classifications: list[Classification]) -> Classification:
    """Merge the classes of one span's labels. "fake audio" is compatible with "real video", but not with "real"."""
    fakes = [found for found in classifications if found.label_class == "fake"]
    real_tracks = {found.track for found in classifications if found.label_class == "real"}
    if not fakes:
        return Classification("real" if real_tracks else "ignore")
    fake_tracks = {found.track for found in fakes if found.track}
    if real_tracks and not (len(fake_tracks) == 1 and fake_tracks ^ real_tracks == {"audio", "visual"}):
        raise InputError("the labels say both fake and real. Correct one, or map it to ignore with --label-map.")
    track: Track | None = "both" if len(fake_tracks) > 1 else next(iter(fake_tracks), None)
    return Classification("fake", track, ", ".join(found.note for found in fakes if found.note))


@contextmanager
def collect_unknown_labels(label_map: LabelMap | None) -> Iterator[LabelClassifier]:
    """Yield a classifier for `label_map`. After the block, raise one `UnknownLabelsError` for all that it has met."""
    classifier = LabelClassifier(label_map)
    yield classifier
    classifier.raise_for_unknown_labels()


def get_clip_status(clip_class: Classification | None, segments: list[Segment]) -> str:
    """Return the status that a label of the whole clip implies, or "" without one.

    Raise `InputError` if the clip is labelled real but has fake `segments`.
    """
    if clip_class is None or clip_class.label_class == "ignore":
        return ""
    if clip_class.label_class == "fake":
        return "has_fakes"
    if segments:
        raise InputError(f"the clip is labelled real, but it has a fake segment at {segments[0].start:g} s.")
    return "no_fake"
