"""A model of the channel between the reference's audio and the query's, fitted to the two clips themselves.

Regenerated speech can have the reference's magnitude spectrum, but not its phase. So each spectrogram cell is scored
by its phase agreement, and weighted by the agreement of similar cells in this pair of clips. A cell that music masks
or that the codec dropped therefore has no weight, and loudness plays no part.

A neural codec keeps the phase of the lowest harmonics and loses it above about 1 kHz. Low cells agree best in any
channel, so they are down-weighted lest they dominate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter, uniform_filter1d
from scipy.special import expit

from deepfake_loc.comparison.waveform import SPEECH_FREQUENCIES_HZ, AlignedSpectra

_KNOT_FREQUENCIES_HZ = [125, 400, 1000, 2000, 3800]  # the expected agreement is piecewise linear between them
_FREQUENCY_BASIS = np.stack(
    [
        np.interp(np.log(SPEECH_FREQUENCIES_HZ), np.log(_KNOT_FREQUENCIES_HZ), one_hot)
        for one_hot in np.eye(len(_KNOT_FREQUENCIES_HZ))
    ],
    axis=1,
).astype(np.float32)
_FREQUENCY_WEIGHTS = np.interp(SPEECH_FREQUENCIES_HZ, [400, 1400], [0.15, 1]).astype(np.float32)
_CHANCE_AGREEMENT = 35 / 128  # the mean of ((1 + cos) / 2) ** 4 over a uniform phase
_MIN_EXPECTED_AGREEMENT = 0.15  # for a cell to have any weight
_HALF_WEIGHT_CELL_COUNT = 3.0  # a frame with this many reliable cells has a weight of 0.5
_AUDIBILITY_RANGE_DB = -28, -16  # relative to a loud frame; codecs replace quieter sounds with noise of their own
_SMOOTHING_FRAMES = 21
_NEWTON_STEPS = 6
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class FrameScores:
    """How well each frame of the query matches the reference. Every array is (frames,)."""

    agreement: np.ndarray  # relative to the expected: about 1 if intact, about 0 if replaced
    weight: np.ndarray  # the reliability of `agreement`, from 0 to 1
    audibility: np.ndarray  # how far the reference is above its background, from 0 to 1
    excess_power: np.ndarray  # what the reference does not explain, relative to a loud frame


class ChannelModel:
    """Fitted to `excerpts` that are mostly unedited. Without `uses_phase`, it compares spectral peaks and troughs."""

    def __init__(self, excerpts: list[AlignedSpectra], uses_phase: bool) -> None:
        self.uses_phase = uses_phase
        query = np.concatenate([excerpt.query for excerpt in excerpts])
        reference = np.concatenate([excerpt.reference for excerpt in excerpts])
        is_intact = np.ones(len(query), bool)
        for _ in range(2):  # the second fit excludes the frames that the first shows to be edited
            self._fit(query, reference, is_intact)
            scores = self.score_frames(query, reference)
            weights = uniform_filter1d(scores.weight, _SMOOTHING_FRAMES) + 1e-6
            agreement = uniform_filter1d(scores.agreement * scores.weight, _SMOOTHING_FRAMES) / weights
            is_intact = agreement >= min(0.6 * np.quantile(agreement, 0.8), agreement.max())
        # The deviation of the smoothed agreement from 1 where nothing was edited.
        self.agreement_std = float(np.sqrt(np.average((agreement[is_intact] - 1) ** 2, weights=weights[is_intact])))
        # The power of added music or noise during the reference's quieter half, relative to a loud frame.
        reference_power = _compute_power(reference).mean(1)
        is_quiet = reference_power <= np.median(reference_power)
        self.background_power = float(np.quantile(scores.excess_power[is_quiet], 0.7))

    def _fit(self, query: np.ndarray, reference: np.ndarray, is_intact: np.ndarray) -> None:
        """Estimate the frequency response and the expected agreement from the `is_intact` frames of both spectra."""
        query_power, reference_power = _compute_power(query[is_intact]), _compute_power(reference[is_intact])
        is_strong = reference_power >= np.quantile(reference_power, 0.9, axis=0)
        query_energy = (query_power * is_strong).sum(0) + _EPSILON
        reference_energy = (reference_power * is_strong).sum(0) + _EPSILON
        self.power_gain = float(query_energy.sum() / reference_energy.sum())
        self._bin_gains = np.exp(uniform_filter1d(np.log(query_energy / reference_energy), 9))
        self._loud_power = float(np.quantile((reference_power * self._bin_gains).mean(1), 0.9)) + _EPSILON

        phase_differences = _normalize_magnitude(query[is_intact] * reference[is_intact].conj())
        phase_differences = phase_differences * (reference_power >= np.median(reference_power, axis=0))
        self._phase_response = _normalize_magnitude(uniform_filter1d(phase_differences.sum(0), 5))

        agreement, features = (array[is_intact] for array in self._compute_cell_features(query, reference))
        self.peak_agreement = float(agreement[is_strong].mean())  # of the strongest cells
        targets = self._sharpen_agreement(agreement[::2]).ravel()
        self._coefficients = _fit_logistic_regression(features[::2].reshape(-1, features.shape[2]), targets)

    def _compute_cell_features(self, query: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's agreement, from -1 to 1 and 0 by chance, and the (frames, bins, 8) predictors of it."""
        query_power = _compute_power(query)
        expected_power = _compute_power(reference) * self._bin_gains
        if self.uses_phase:
            agreement = _normalize_magnitude(query * (reference * self._phase_response).conj()).real
        else:
            agreement = self._compute_peak_pattern(query_power) * self._compute_peak_pattern(expected_power)
        noise_floor = 2 * minimum_filter1d(uniform_filter1d(query_power, 7, axis=0), 80, axis=0)
        interference_power = np.maximum(noise_floor, query_power - 2 * expected_power)
        level, interference_level, neighbourhood_level = (
            np.log(power.clip(0) / self._loud_power + 1e-6)
            for power in (expected_power, interference_power, uniform_filter(expected_power, (5, 9)))
        )
        level_features = [
            level.clip(-12, 2),
            (level - interference_level).clip(-4, 7),
            (level - neighbourhood_level).clip(-6, 2),  # a codec's noise follows the level of the neighbourhood
        ]
        frequency_features = np.broadcast_to(_FREQUENCY_BASIS, (len(level), *_FREQUENCY_BASIS.shape))
        return agreement, np.concatenate([np.stack(level_features, 2), frequency_features], 2)

    def _sharpen_agreement(self, agreement: np.ndarray) -> np.ndarray:
        """Map cosine `agreement` so that an approximate phase scores less, keeping 1 for exact and 0 for chance."""
        if not self.uses_phase:
            return agreement
        return (((1 + agreement) / 2) ** 4 - _CHANCE_AGREEMENT) / (1 - _CHANCE_AGREEMENT)

    def _compute_peak_pattern(self, power: np.ndarray) -> np.ndarray:
        """Return about 1 for spectral peaks of (frames, bins) `power` and -1 for troughs, without stationary ones."""
        level = np.log(uniform_filter1d(power, 3, axis=0).clip(0) + 1e-5 * self._loud_power)
        fine_structure = level - uniform_filter(level, (1, 9))
        return np.tanh(3 * (fine_structure - uniform_filter1d(fine_structure, 41, axis=0)))

    def score_frames(self, query: np.ndarray, reference: np.ndarray) -> FrameScores:
        """Compare the aligned complex spectra `query` and `reference`, each (frames, bins), frame by frame."""
        agreement, features = self._compute_cell_features(query, reference)
        expected_agreement = expit(features @ self._coefficients)
        cell_weights = expected_agreement * (expected_agreement > _MIN_EXPECTED_AGREEMENT)
        if self.uses_phase:
            cell_weights = cell_weights * _FREQUENCY_WEIGHTS
        reliable_cell_count = (cell_weights * expected_agreement).sum(1)
        weighted_agreement = (cell_weights * self._sharpen_agreement(agreement)).sum(1)
        expected_power = _compute_power(reference) * self._bin_gains
        level_db = 10 * np.log10(expected_power.mean(1) / self._loud_power + _EPSILON)
        return FrameScores(
            agreement=(weighted_agreement / (reliable_cell_count + 1e-6)).clip(-0.2, 1.2),
            weight=reliable_cell_count / (reliable_cell_count + _HALF_WEIGHT_CELL_COUNT),
            audibility=np.interp(level_db, _AUDIBILITY_RANGE_DB, [0, 1]),
            excess_power=(_compute_power(query) - 4 * expected_power).clip(0).mean(1) / self._loud_power,
        )


def _fit_logistic_regression(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return L2-regularized coefficients from (rows, columns) `features` to soft `targets`, by damped Newton steps."""
    coefficients = np.zeros(features.shape[1], np.float32)
    ridge = np.eye(len(coefficients), dtype=np.float32)
    for _ in range(_NEWTON_STEPS):
        predictions = expit(features @ coefficients)
        hessian = (features.T * (predictions * (1 - predictions) + 0.01)) @ features + ridge
        coefficients += np.linalg.solve(hessian, features.T @ (targets - predictions) - coefficients)
    return coefficients


def _compute_power(spectra: np.ndarray) -> np.ndarray:
    return spectra.real**2 + spectra.imag**2


def _normalize_magnitude(spectra: np.ndarray) -> np.ndarray:
    return spectra / (np.abs(spectra) + _EPSILON)
