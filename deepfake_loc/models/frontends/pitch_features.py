"""Pitch-adaptive features of speech, with the shapes of `spectral_features`. They have no learned parameters.

A changing F0 smears the harmonics of an ordinary spectrum. Once that change is compensated, a genuine voice has very
little energy between its harmonics, which exposes the noise that generators leave there. A chirp rate is the relative
change of F0 per second.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
from torchaudio.functional import resample

from deepfake_loc.models.frontends.spectral_features import (
    HOP_LENGTH,
    LOW_BAND_BIN_COUNT,
    LOW_BAND_HOP_LENGTH,
    LOW_BAND_SAMPLE_RATE,
    REFERENCE_F0_HZ,
    apply_fir_filter,
    apply_hann_window,
    compute_moving_average,
    compute_power,
    compute_reassignment,
    frame_waveforms,
    stack_channels,
)
from deepfake_loc.timeline import SAMPLE_RATE

_POWER_FLOOR = 1e-7

_CHIRP_RATES = (-4.0, -2.6, -1.5, -0.7, 0.0, 0.7, 1.5, 2.6, 4.0)
_CHIRP_MAX_FREQUENCY_HZ = 1000
_CHIRP_SOFTMAX_SCALE = 150
_LONG_CHIRP_WINDOW_LENGTH = 320  # low-band samples: 80 ms
_SHORT_CHIRP_WINDOW_LENGTH = 192  # 48 ms

_DECHIRPED_WINDOW_LENGTH = 448  # samples at 8 kHz: 56 ms
_DECHIRPED_N_FFT = 512
_DECHIRPED_BIN_COUNT = 192  # up to 3 kHz

_PERIODS_PER_WINDOW = 6
_SYNCHRONOUS_WINDOW_LENGTH = 192
_SYNCHRONOUS_BIN_COUNT = 64
_KNOT_COUNT = 25  # points of the time warp in each window
_PHASE_BLOCK_LENGTH = 8  # low-band samples for which one phase increment is estimated
_PHASE_RADIUS_BLOCKS = 30
_MAX_PHASE_CORRECTION_CYCLES = 0.06  # per block


@cache
def _make_fan_chirp_matrix(window_length: int, device: torch.device) -> Tensor:
    """Build the fan-chirp transform below 1 kHz: (`window_length`, 2 * chirp rates * bins), real part first."""
    time = (torch.arange(window_length) - (window_length - 1) / 2) / LOW_BAND_SAMPLE_RATE
    window = torch.hann_window(window_length, periodic=False) ** 1.6
    chirp_rates = torch.tensor(_CHIRP_RATES)[:, None, None]
    frequencies_hz = torch.arange(LOW_BAND_BIN_COUNT)[:, None] * _CHIRP_MAX_FREQUENCY_HZ / LOW_BAND_BIN_COUNT
    phase = 2 * math.pi * frequencies_hz * (time + chirp_rates * time**2 / 2)
    basis = torch.stack([phase.cos(), phase.sin()]) * (1 + chirp_rates * time).sqrt()
    matrix = basis * window * 128 / window.sum()  # the gain of the low-band image's 256-sample Hann window
    return matrix.flatten(0, 2).T.contiguous().to(device)


def _compute_sparsest_spectrum(low_band: Tensor, window_length: int) -> tuple[Tensor, Tensor]:
    """Return each step's sparsest fan-chirp log power spectrum (batch, steps, 96) and chirp rate (batch, steps)."""
    frames = frame_waveforms(low_band, window_length, LOW_BAND_HOP_LENGTH)
    real_power, imaginary_power = (
        (frames @ _make_fan_chirp_matrix(window_length, low_band.device)).square_().chunk(2, -1)
    )
    power = (real_power + imaginary_power).add_(_POWER_FLOOR).unflatten(2, (len(_CHIRP_RATES), LOW_BAND_BIN_COUNT))
    spread = power[..., LOW_BAND_BIN_COUNT // 12 :].contiguous().sqrt_().sqrt_().sum(-1).log()
    best_indices = spread.argmin(-1)[..., None, None].expand(-1, -1, 1, LOW_BAND_BIN_COUNT)
    chirp_rates = (-_CHIRP_SOFTMAX_SCALE * spread).softmax(-1) @ low_band.new_tensor(_CHIRP_RATES)
    return power.gather(2, best_indices)[:, :, 0].log(), chirp_rates


def compute_fan_chirp_image(low_band: Tensor, low_band_image: Tensor) -> tuple[Tensor, Tensor]:
    """Extend `low_band_image` by the sparsest fan-chirp spectra of `low_band` at 80 ms and 48 ms, and the chirp rate.

    Returns the image (batch, 12, steps, 96) and the chirp rates (batch, steps) of the 48 ms window.
    """
    long_log_power, long_chirp_rates = _compute_sparsest_spectrum(low_band, _LONG_CHIRP_WINDOW_LENGTH)
    short_log_power, short_chirp_rates = _compute_sparsest_spectrum(low_band, _SHORT_CHIRP_WINDOW_LENGTH)
    log_power = 4 * low_band_image[:, 0]
    channels = (long_log_power - log_power) / 2, (short_log_power - log_power) / 2, long_chirp_rates[..., None] / 3
    return stack_channels([*low_band_image.unbind(1), *channels]), short_chirp_rates


def _interpolate_frames(waveforms: Tensor, hop_length: int, offsets: Tensor) -> Tensor:
    """Sample `waveforms` by Catmull-Rom interpolation at `offsets` (batch, steps, points) from each step's centre.

    Only the offsets are fractional: a float32 position counted from the clip's start would add rounding noise.
    """
    whole_offsets = offsets.floor()
    centres = torch.arange(offsets.shape[1], device=waveforms.device)[:, None] * hop_length + hop_length // 2
    indices = (whole_offsets.long() + centres).clamp_(1, waveforms.shape[1] - 3).flatten(1) - 1
    fractions = (offsets - whole_offsets).flatten(1)
    p0, p1, p2, p3 = waveforms.unfold(1, 4, 1).unbind(-1)
    values = (1.5 * (p1 - p2) + (p3 - p0) / 2).gather(1, indices)
    for coefficient in (p0 - 2.5 * p1 + 2 * p2 - p3 / 2, (p2 - p0) / 2, p1):  # Horner's rule
        values = coefficient.gather(1, indices).addcmul_(values, fractions)
    return values.view_as(offsets)


def _apply_gaussian_filter(x: Tensor, sigma: int) -> Tensor:
    """Smooth the last axis of `x` with a Gaussian of `sigma` elements."""
    taps = torch.exp(-((torch.arange(-3 * sigma, 3 * sigma + 1, device=x.device) / sigma) ** 2) / 2)
    return apply_fir_filter(x, taps / taps.sum())


def compute_dechirped_image(waveforms: Tensor, chirp_rates: Tensor) -> Tensor:
    """Return a (batch, 7, steps, 192) image below 3 kHz, with time warped to cancel `chirp_rates` (batch, steps).

    It holds the log power through a 56 ms window, its fine structure, the reassignment and the chirp rate.
    """
    tap_indices = torch.arange(-16, 17, device=waveforms.device)
    anti_aliasing_taps = 0.94 * torch.sinc(0.47 * tap_indices) * torch.cos(math.pi * tap_indices / 32) ** 2
    waveforms = apply_fir_filter(waveforms, anti_aliasing_taps)
    offsets = 2 * torch.arange(_DECHIRPED_WINDOW_LENGTH, device=waveforms.device) - (_DECHIRPED_WINDOW_LENGTH - 1.0)
    warped_offsets = offsets - chirp_rates[..., None] * (offsets**2 / (2 * SAMPLE_RATE))
    frames = _interpolate_frames(waveforms, HOP_LENGTH, warped_offsets)
    spectrum = torch.fft.rfft(apply_hann_window(frames), _DECHIRPED_N_FFT)[..., :_DECHIRPED_BIN_COUNT]
    log_power = compute_power(spectrum).log()
    fine_structure = log_power - compute_moving_average(log_power, 13)
    reassignment = compute_reassignment(frames, spectrum, _DECHIRPED_N_FFT)
    return stack_channels([(log_power + 2) / 4, fine_structure / 2, *reassignment, chirp_rates[..., None] / 3])


def _estimate_phase_increments(low_band: Tensor, f0_hz: Tensor) -> Tensor:
    """Return the F0 cycles (batch, blocks) that pass in each block of 8 samples of `low_band`.

    The coarse `f0_hz` (batch, steps) is corrected by the phase drift of the first three demodulated harmonics.
    """
    cycles_per_sample = F.interpolate(f0_hz[:, None], low_band.shape[1], mode="linear") / LOW_BAND_SAMPLE_RATE
    harmonic_numbers = torch.arange(1, 4, device=low_band.device)[:, None]
    phase = 2 * math.pi * harmonic_numbers * cycles_per_sample.cumsum(-1).frac()
    demodulated = low_band[:, None] * torch.cat([phase.cos(), -phase.sin()], 1)
    demodulated = _apply_gaussian_filter(F.avg_pool1d(demodulated, _PHASE_BLOCK_LENGTH), 3)
    phasors = torch.complex(*demodulated.chunk(2, 1))
    drift = F.pad(phasors[..., 2:] * phasors[..., :-2].conj(), (1, 1))  # over two blocks
    weights = compute_power(drift, 1e-24) ** 0.25
    correction = (drift.angle() / harmonic_numbers * weights).sum(1) / weights.sum(1) / (4 * math.pi)
    correction = _apply_gaussian_filter(correction, 2).clamp(
        -_MAX_PHASE_CORRECTION_CYCLES, _MAX_PHASE_CORRECTION_CYCLES
    )
    return _PHASE_BLOCK_LENGTH * F.avg_pool1d(cycles_per_sample, _PHASE_BLOCK_LENGTH)[:, 0] + correction


def _extract_pitch_synchronous_frames(low_band: Tensor, f0_hz: Tensor) -> Tensor:
    """Resample the six periods around each step of `low_band` to equal lengths, as (batch, steps, 192)."""
    radius = _PHASE_RADIUS_BLOCKS
    increments = _estimate_phase_increments(low_band, f0_hz)
    increments = F.pad(increments[:, None], (radius - 2, radius - 2), "replicate")[:, 0]
    phase = increments.unfold(1, 2 * radius + 1, LOW_BAND_HOP_LENGTH // _PHASE_BLOCK_LENGTH).cumsum(-1)

    # Invert the phase at evenly spaced knots, and interpolate the time warp between them.
    centre_phase = phase[..., radius - 1 : radius + 1].mean(-1, keepdim=True)
    half_window = _PERIODS_PER_WINDOW / 2
    knot_phase = centre_phase + torch.linspace(-half_window, half_window, _KNOT_COUNT, device=low_band.device)
    right_indices = torch.searchsorted(phase, knot_phase).clamp(1, 2 * radius)
    left_phase = phase.gather(-1, right_indices - 1)
    right_phase = phase.gather(-1, right_indices)
    knot_blocks = right_indices - radius - 0.5 + (knot_phase - left_phase) / (right_phase - left_phase)
    knot_offsets = 2 * _PHASE_BLOCK_LENGTH * knot_blocks  # in samples of `upsampled`
    offsets = F.interpolate(knot_offsets, _SYNCHRONOUS_WINDOW_LENGTH + 1, mode="linear", align_corners=True)[..., :-1]
    upsampled = resample(low_band, LOW_BAND_SAMPLE_RATE, 2 * LOW_BAND_SAMPLE_RATE)
    return _interpolate_frames(upsampled, 2 * LOW_BAND_HOP_LENGTH, offsets)


def compute_pitch_synchronous_image(low_band: Tensor, f0_hz: Tensor, periodicity: Tensor) -> Tensor:
    """Return a (batch, 12, steps, 64) image of `low_band` in which harmonic k stays on bin 6k at any F0.

    It holds the log power; its difference from its envelope, from a half-length window and from its mean over time;
    the reassignment; two bin encodings; and the voicing. `f0_hz` and `periodicity` come from `estimate_f0`.
    """
    window_length, bin_count = _SYNCHRONOUS_WINDOW_LENGTH, _SYNCHRONOUS_BIN_COUNT
    confidence = periodicity.clamp(min=0.02) ** 4
    log_f0 = _apply_gaussian_filter(f0_hz.log() * confidence, 1) / _apply_gaussian_filter(confidence, 1)
    frames = _extract_pitch_synchronous_frames(low_band, log_f0.exp())

    tapered = frames * torch.hann_window(window_length, device=frames.device).sqrt()
    spectrum = torch.fft.rfft(apply_hann_window(tapered))[..., :bin_count]
    short_window = F.pad(torch.hann_window(window_length // 2, device=frames.device), (window_length // 4,) * 2)
    short_spectrum = torch.fft.rfft(frames * short_window)[..., :bin_count]
    log_power = compute_power(spectrum, _POWER_FLOOR).log()
    bin_indices = torch.arange(bin_count, device=frames.device)
    return stack_channels(
        [
            log_power / 4,
            (log_power - compute_moving_average(log_power, 7)) / 2,
            (compute_power(short_spectrum, _POWER_FLOOR).log() - log_power) / 2,
            (log_power - log_power.mean(1, keepdim=True)) / 3,
            *compute_reassignment(tapered, spectrum, window_length),
            torch.cos(2 * math.pi * bin_indices / _PERIODS_PER_WINDOW),
            2 * torch.exp(bin_indices / -8),
            3 * periodicity[..., None] - 1,
            2 * (log_f0[..., None] - math.log(REFERENCE_F0_HZ)),
        ]
    )
