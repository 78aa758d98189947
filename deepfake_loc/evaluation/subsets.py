"""Seeded subsets and splits of a data set."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip, normalize_split


def _compute_shuffle_key(seed: int, name: str) -> bytes:
    """Return a pseudorandom sort key that depends only on `seed` and `name`, not on file order or Python's version."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest()


def _select_split(clips: list[LabelledClip], split: str) -> list[LabelledClip]:
    """Return the `clips` in `split`. Raise `InputError` if there are none."""
    if selected := [clip for clip in clips if clip.split == normalize_split(split)]:
        return selected
    available_splits = ", ".join(sorted({clip.split for clip in clips} - {""})) or "none"
    raise InputError(f"No clip is in the split {split}. The splits are: {available_splits}.")


def sample(clips: list[LabelledClip], count: int, seed: int = 0) -> list[LabelledClip]:
    """Draw at most `count` of `clips`, in their order. A larger sample with the same `seed` contains a smaller one."""
    shuffled_indices = sorted(range(len(clips)), key=lambda index: _compute_shuffle_key(seed, clips[index].name))
    return [clips[index] for index in sorted(shuffled_indices[:count])]


def select_clips(
    clips: list[LabelledClip], split: str | None = None, count: int | None = None, seed: int = 0
) -> list[LabelledClip]:
    """Return the `clips` of `split`, or a `sample` of `count` of them.

    Predictions are matched by name, so two selected clips with one name raise `InputError`.
    """
    clips = _select_split(clips, split) if split else clips
    clips = sample(clips, count, seed) if count else clips
    if len({clip.name for clip in clips}) < len(clips):
        raise InputError("Clips in different splits have the same name. Choose one split with --split.")
    return clips


def split_by_person(
    clips: list[LabelledClip], shares: Mapping[str, float], seed: int = 0
) -> dict[str, list[LabelledClip]]:
    """Divide `clips` into non-empty, person-disjoint splits sized by `shares`, such as `{"train": 0.8, "val": 0.2}`.

    `seed` shuffles the people. A clip whose person is unknown counts as a person of its own.
    """
    clips_by_person: dict[str, list[LabelledClip]] = defaultdict(list)
    for clip in clips:
        clips_by_person[clip.person or clip.name].append(clip)
    if min(shares.values()) <= 0:
        raise InputError("Each split needs a share above 0.")
    if (person_count := len(clips_by_person)) < len(shares):
        raise InputError(f"{len(shares)} splits need at least as many people, and the clips have {person_count}.")
    splits: dict[str, list[LabelledClip]] = {name: [] for name in shares}
    for person in sorted(clips_by_person, key=lambda person: _compute_shuffle_key(seed, person)):
        emptiest_split = min(shares, key=lambda name: len(splits[name]) / shares[name])
        splits[emptiest_split] += [replace(clip, split=emptiest_split) for clip in clips_by_person[person]]
    return splits
