"""Genuine source recordings: their speakers, their split, and their sampling probabilities."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import find_media_files

_PEOPLE_PER_VALIDATION_PERSON = 7
_PERSON_BALANCE_EXPONENT = 0.6  # 0 weights each recording equally, and 1 each person
_CORPUS_BALANCE_EXPONENT = 0.4  # 1 weights each corpus equally


@dataclass(frozen=True)
class Source:
    """One recording, from a tree of the form CORPUS/PERSON/file. In a flat directory each file is its own person."""

    path: Path
    name: str  # the path relative to the source directory
    corpus: str
    person: str
    split: str = "train"  # or "val"
    key_salt: int = 0  # above 0 only if `key` would equal another source's

    @property
    def key(self) -> int:
        """A hash of `name` that seeds this source's random draws and names its cache files."""
        return zlib.crc32(self.name.encode(errors="surrogateescape"), self.key_salt)


def find_sources(
    directories: Sequence[Path], held_out: Collection[str], is_excluded: Callable[[Path], bool] = lambda _: False
) -> list[Source]:
    """List the recordings under `directories`, each with a distinct key and a split that depends only on its person.

    One person in seven goes to "val", and so do the corpora and people named in `held_out`. Files for which
    `is_excluded` is true are left out. Raises InputError if a directory has no media.
    """
    sources: dict[int, Source] = {}
    for directory in directories:
        paths = [path for path in find_media_files(directory) if not is_excluded(path)]
        if not paths:
            raise InputError(f"{directory} holds no audio or video files.")
        for path in paths:
            parts = path.relative_to(directory).parts
            corpus = parts[0] if len(parts) > 2 else directory.name
            person = parts[-2] if len(parts) > 1 else path.stem
            source = Source(path, "/".join(parts), corpus, person)
            while source.key in sources:
                source = replace(source, key_salt=source.key_salt + 1)
            sources[source.key] = source
    validation_people = _select_validation_people(sources.values(), held_out)
    return [
        replace(source, split="val") if source.person in validation_people else source for source in sources.values()
    ]


def _select_validation_people(sources: Collection[Source], held_out: Collection[str]) -> set[str]:
    """Return the people whom `held_out` names, directly or by corpus, and a fixed fraction of the others."""
    named = {source.person for source in sources if source.corpus in held_out or source.person in held_out}
    others = sorted({source.person for source in sources} - named)
    drawn = [
        person
        for person in others
        if zlib.crc32(person.encode(errors="surrogateescape")) % _PEOPLE_PER_VALIDATION_PERSON == 0
    ]
    # With few people, the hash alone could leave either split empty.
    if not (drawn or named):
        drawn = others[:1]
    return named | set(drawn[: len(others) - 1])


def compute_sampling_probabilities(sources: Sequence[Source]) -> np.ndarray:
    """Return a probability for each source that down-weights people with many recordings, and large corpora."""
    recording_counts = Counter((source.corpus, source.person) for source in sources)
    weights = np.array(
        [recording_counts[source.corpus, source.person] ** -_PERSON_BALANCE_EXPONENT for source in sources]
    )
    corpora = np.array([source.corpus for source in sources])
    for corpus in np.unique(corpora):
        in_corpus = corpora == corpus
        weights[in_corpus] *= weights[in_corpus].sum() ** -_CORPUS_BALANCE_EXPONENT
    return weights / weights.sum()
