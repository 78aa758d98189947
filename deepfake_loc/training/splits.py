"""Splitting a user's clips for fine-tuning: train, val to set the threshold, and test to measure the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.subsets import split_by_person

SPLIT_FRACTIONS = {"train": 0.6, "val": 0.2, "test": 0.2}
_MIN_PERSON_COUNT = 5


def _split_clips(clips: Sequence[LabelledClip], fractions: Mapping[str, float], seed: int) -> list[LabelledClip]:
    """Return `clips` assigned to the splits in `fractions`, with no person in two splits.

    With fewer than five named people the split is by clip instead, stratified into genuine and fake.
    """
    strata = [list(clips)]
    if len({clip.person for clip in clips}) < _MIN_PERSON_COUNT:
        anonymous = [replace(clip, person="") for clip in clips]
        strata = [[clip for clip in anonymous if bool(clip.segments) == is_fake] for is_fake in (False, True)]
    if any(0 < len(stratum) < len(fractions) for stratum in strata):
        raise InputError("There are too few clips to hold some out. Fine-tuning takes 10 genuine and 3 faked ones.")
    splits = [split for stratum in strata if stratum for split in split_by_person(stratum, fractions, seed).values()]
    return [clip for split in splits for clip in split]


def assign_splits(clips: Sequence[LabelledClip], seed: int) -> list[LabelledClip]:
    """Return `clips` with each one's split set to train, val or test.

    A data set's own splits are kept. If it has only one of val and test, that split is halved.
    """
    held_out = [clip for clip in clips if clip.split in ("val", "test")]
    training = [replace(clip, split="train") for clip in clips if clip.split in ("train", "")]
    if not (held_out and training):
        return _split_clips(clips, SPLIT_FRACTIONS, seed)
    if len({clip.split for clip in held_out}) == 1:
        held_out = _split_clips(held_out, {"val": 0.5, "test": 0.5}, seed)
    return training + held_out
