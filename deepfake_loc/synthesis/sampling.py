"""Random draws that `np.random.Generator` lacks, or returns as NumPy scalars that would promote float32 arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator


def sample_int(rng: Generator, low: int, high: int) -> int:
    """Draw a Python integer uniformly from `low` to `high`, both included."""
    return int(rng.integers(low, high, endpoint=True))


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a value between `low` and `high`, both positive, whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_noise(rng: Generator, *shape: int) -> np.ndarray:
    """Draw standard normal float32 noise of the given `shape`."""
    return rng.standard_normal(shape, np.float32)


def choose_item[T](rng: Generator, items: Sequence[T]) -> T:
    """Draw one of `items` uniformly. Unlike `rng.choice`, this does not convert `items` to an array."""
    return items[int(rng.integers(len(items)))]


def choose_weighted[T](rng: Generator, weights: Mapping[T, float]) -> T:
    """Draw a key of `weights` with a probability proportional to its value."""
    values = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(values), p=values / values.sum())]
