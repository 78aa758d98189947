"""Spectral features of speech for the `compact` audio front end. They have no learned parameters.

Waveforms are (batch, samples) at 16 kHz. A feature image is (batch, channels, steps, bins), with a step every 10 ms;
the offsets and divisors on its channels bring each to about unit range. Generators reproduce the spectral envelope
well, so the features expose the fine structure and the phase of the harmonics.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchaudio.functional import resample

from deepfake_loc.timeline import SAMPLE_RATE

HOP_LENGTH = 160  # samples
LOW_BAND_SAMPLE_RATE = 4000
LOW_BAND_HOP_LENGTH = HOP_LENGTH * LOW_BAND_SAMPLE_RATE // SAMPLE_RATE
LOW_BAND_BIN_COUNT = 96  # up to 1 kHz
REFERENCE_F0_HZ = 160

_TARGET_STD = 0.05
_LOW_BAND_N_FFT = 384
_FULL_BAND_N_FFT = 512

_F0_WINDOW_LENGTH = 192  # low-band samples: 48 ms
_F0_LAG_RATE = 2 * LOW_BAND_SAMPLE_RATE  # lags per second
_MIN_F0_LAG, _MAX_F0_LAG = 17, 125  # 470 Hz and 64 Hz
_F0_HIGH_PASS_HZ = 70
_F0_COMPRESSION_EXPONENT = 0.4
_F0_PRIOR_WEIGHT = 0.25

_HARMONIC_COUNT = 16
_PERIODS_PER_WINDOW = 4
_SAMPLES_PER_PERIOD = 48

_ENVELOPE_CEPSTRUM_LENGTH = 28


def frame_waveforms(waveforms: Tensor, window_length: int, hop_length: int) -> Tensor:
    """Cut (batch, samples) into (batch, samples // `hop_length`, `window_length`), each frame centred on its hop."""
    padding = (window_length - hop_length) // 2
    return F.pad(waveforms, (padding, padding)).unfold(1, window_length, hop_length)


def apply_hann_window(frames: Tensor) -> Tensor:
    """Multiply `frames` by a periodic Hann window along their last axis."""
    return frames * torch.hann_window(frames.shape[-1], device=frames.device)


def overlap_add(frames: Tensor, hop_length: int) -> Tensor:
    """Sum `frames` (..., steps, a multiple of `hop_length`) at offsets of `hop_length`, into (..., samples)."""
    segments = frames.split(hop_length, -1)
    step_count = frames.shape[-2]
    hops = frames.new_zeros(*frames.shape[:-2], step_count + len(segments) - 1, hop_length)
    for index, segment in enumerate(segments):
        hops[..., index : index + step_count, :] += segment
    return hops.flatten(-2)


def invert_stft(spectrum: Tensor, window: Tensor, hop_length: int, sample_count: int) -> Tensor:
    """Invert a centred STFT (batch, steps, bins) to (batch, `sample_count`), as the slower `torch.istft` does."""
    frames = torch.fft.irfft(spectrum, len(window)) * window
    envelope = overlap_add(window.square().expand(frames.shape[1:]), hop_length)
    samples = slice(len(window) // 2, len(window) // 2 + sample_count)
    return overlap_add(frames, hop_length)[:, samples] / envelope[samples]


def compute_power(spectrum: Tensor, floor: float = 1e-6) -> Tensor:
    """Return the squared magnitude of a complex `spectrum`, plus `floor`."""
    real_square, imaginary_square = torch.view_as_real(spectrum).square().unbind(-1)
    return (real_square + imaginary_square).add_(floor)


def stack_channels(channels: list[Tensor]) -> Tensor:
    """Stack `channels` into (batch, channels, steps, bins), broadcasting each to the shape of the first.

    The result is channels-last in memory, the fastest layout for CPU convolutions.
    """
    image = channels[0].new_empty(*channels[0].shape, len(channels))
    for index, channel in enumerate(channels):  # twice as fast as torch.stack
        image[..., index] = channel
    return image.permute(0, 3, 1, 2)


def compute_moving_average(x: Tensor, window_size: int) -> Tensor:
    """Average the odd `window_size` values around each one along the last axis of `x`, replicating its ends."""
    cumulative = F.pad(x, (window_size // 2 + 1, window_size // 2), "replicate").cumsum(-1)
    return (cumulative[..., window_size:] - cumulative[..., :-window_size]) / window_size


def apply_fir_filter(x: Tensor, taps: Tensor) -> Tensor:
    """Filter the last axis of `x` with symmetric `taps`, as a sum of shifted copies, which is faster than conv1d."""
    radius = len(taps) // 2
    padded = F.pad(x, (radius, radius))
    filtered = torch.zeros_like(x)
    for shift, tap in enumerate(taps):
        filtered.addcmul_(padded[..., shift : shift + x.shape[-1]], tap)
    return filtered


def compute_reassignment(frames: Tensor, spectrum: Tensor, n_fft: int) -> list[Tensor]:
    """Return four channels shaped like `spectrum`: each bin's reassignment and level slope, in frequency and in time.

    `spectrum` (batch, steps, bins) is the first bins of the Hann-windowed `n_fft`-point FFT of `frames`.
    """
    window_length = frames.shape[-1]
    time = torch.arange(window_length, device=frames.device) / window_length
    derivative_window = 0.5 * torch.sin(2 * math.pi * time)
    time_weighted_window = apply_hann_window(5 * (time - 0.5))
    inverse_spectrum = spectrum.conj() * compute_power(spectrum).reciprocal()
    channels: list[Tensor] = []
    for window in (derivative_window, time_weighted_window):
        ratio = torch.fft.rfft(frames * window, n_fft)[..., : spectrum.shape[-1]] * inverse_spectrum
        channels += torch.view_as_real(ratio).tanh().unbind(-1)
    return channels


@dataclass(frozen=True)
class SpeechFeatures:
    """The intermediate results that several feature images share."""

    waveforms: Tensor  # (batch, samples), normalized in level
    low_band: Tensor  # (batch, samples / 4)
    low_band_image: Tensor
    f0_hz: Tensor  # (batch, steps)
    periodicity: Tensor  # (batch, steps)

    @classmethod
    @torch.no_grad()
    def from_waveforms(cls, waveforms: Tensor) -> SpeechFeatures:
        """Normalize the level of `waveforms` (batch, samples) and compute their shared features."""
        waveforms = waveforms * (_TARGET_STD / (waveforms.std(1, keepdim=True) + 1e-7))
        low_band = extract_low_band(waveforms)
        return cls(waveforms, low_band, compute_low_band_image(low_band), *estimate_f0(low_band))


def extract_low_band(waveforms: Tensor) -> Tensor:
    """Resample `waveforms` to 4 kHz, with the gain that keeps their spectra on the scale of the full band's."""
    return SAMPLE_RATE // LOW_BAND_SAMPLE_RATE * resample(waveforms, SAMPLE_RATE, LOW_BAND_SAMPLE_RATE)


def compute_low_band_image(low_band: Tensor) -> Tensor:
    """Return a (batch, 9, steps, 96) image of `low_band` below 1 kHz.

    It holds the log power through a 64 ms window; its difference from 32 ms and 128 ms windows and from its mean over
    time; a frequency encoding; and the reassignment.
    """
    short_frames, frames, long_frames = (
        frame_waveforms(low_band, window_length, LOW_BAND_HOP_LENGTH) for window_length in (128, 256, 512)
    )
    bin_count = LOW_BAND_BIN_COUNT
    spectrum = torch.fft.rfft(apply_hann_window(frames), _LOW_BAND_N_FFT)[..., :bin_count]
    short_spectrum = torch.fft.rfft(apply_hann_window(short_frames), _LOW_BAND_N_FFT)[..., :bin_count]
    long_spectrum = torch.fft.rfft(apply_hann_window(long_frames), 2 * _LOW_BAND_N_FFT)[..., : 2 * bin_count : 2]
    log_power = compute_power(spectrum).log()
    frequency_encoding = 2 * torch.exp(torch.arange(bin_count, device=low_band.device) / -12)
    return stack_channels(
        [
            log_power / 4,
            (compute_power(short_spectrum).log() - log_power) / 2,
            (compute_power(long_spectrum).log() - log_power) / 2,
            (log_power - log_power.mean(1, keepdim=True)) / 3,
            frequency_encoding,
            *compute_reassignment(frames, spectrum, _LOW_BAND_N_FFT),
        ]
    )


def compute_full_band_image(waveforms: Tensor) -> Tensor:
    """Return a (batch, 6, steps, 256) image through a 32 ms window: log power, fine structure and reassignment."""
    frames = frame_waveforms(waveforms, _FULL_BAND_N_FFT, HOP_LENGTH)
    spectrum = torch.fft.rfft(apply_hann_window(frames))[..., :-1]
    log_power = compute_power(spectrum).log()
    fine_structure = log_power - compute_moving_average(log_power, 17)
    reassignment = compute_reassignment(frames, spectrum, _FULL_BAND_N_FFT)
    return stack_channels([(log_power + 4) / 4, fine_structure / 2, *reassignment])


def estimate_f0(low_band: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate F0 in hertz and periodicity (at most 1), each (batch, steps), by generalized autocorrelation."""
    frames = frame_waveforms(low_band, _F0_WINDOW_LENGTH, LOW_BAND_HOP_LENGTH)
    spectrum = torch.fft.rfft(apply_hann_window(frames), _LOW_BAND_N_FFT)
    frequencies_hz = torch.linspace(0, LOW_BAND_SAMPLE_RATE / 2, spectrum.shape[-1], device=low_band.device)
    high_pass = (frequencies_hz / _F0_HIGH_PASS_HZ).clamp(max=1) ** 4
    low_pass = torch.cos(math.pi * frequencies_hz / LOW_BAND_SAMPLE_RATE).clamp(min=0)
    compressed = compute_power(spectrum, 1e-12) ** _F0_COMPRESSION_EXPONENT * high_pass * low_pass
    correlation = torch.fft.irfft(compressed, 2 * _LOW_BAND_N_FFT)[..., :128]
    correlation = compute_moving_average((correlation / (correlation[..., :1] + 1e-9)).mT, 3).mT

    lags = torch.arange(_MIN_F0_LAG, _MAX_F0_LAG, device=low_band.device).float()
    salience = correlation[..., _MIN_F0_LAG:_MAX_F0_LAG] * (1 + lags / 150)  # offsets the window's decay with the lag
    max_salience, max_indices = salience.max(-1)
    # A prior around the speaker's mean log lag prevents octave errors.
    weights = max_salience.clamp(min=0).square() * compressed.sum(-1)
    mean_log_lag = (lags.log()[max_indices] * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-9)
    prior_penalty = _F0_PRIOR_WEIGHT * (lags.log() - mean_log_lag[..., None]).square()
    best_lag = _MIN_F0_LAG + (salience - prior_penalty).argmax(-1, keepdim=True)

    # Parabolic interpolation of the peak, then a median over three steps.
    left, peak, right = (correlation.gather(-1, best_lag + offset)[..., 0] for offset in (-1, 0, 1))
    curvature = (left - 2 * peak + right).clamp(max=-1e-6)
    refined_lag = best_lag[..., 0] + ((left - right) / 2 / curvature).clamp(-1, 1)
    neighbours = F.pad(refined_lag[:, None], (1, 1), "replicate")[:, 0].unfold(1, 3, 1)
    return _F0_LAG_RATE / neighbours.sort(-1).values[..., 1], peak


def compute_harmonic_image(waveforms: Tensor, f0_hz: Tensor, periodicity: Tensor) -> Tensor:
    """Return a (batch, 13, steps, 16) image with a bin for each of the first 16 harmonics.

    It holds their relative phase, also against the previous step and the clip's mean; their log power, harmonic-to-
    noise ratio and frequency deviation; and the voicing. `f0_hz` and `periodicity` come from `estimate_f0`.
    """
    # Four periods are resampled to a fixed length, so that harmonic k falls on bin 4k at any F0.
    window_length = _PERIODS_PER_WINDOW * _SAMPLES_PER_PERIOD
    centres = torch.arange(f0_hz.shape[1], device=waveforms.device)[:, None] * HOP_LENGTH + HOP_LENGTH / 2
    cycles = (torch.arange(window_length, device=waveforms.device) - window_length / 2) / _SAMPLES_PER_PERIOD
    positions = (centres + cycles * SAMPLE_RATE / f0_hz[..., None]).clamp(0, waveforms.shape[1] - 2).flatten(1)
    indices = positions.long()
    frames = torch.lerp(waveforms.gather(1, indices), waveforms.gather(1, indices + 1), positions - indices)
    frames = frames.unflatten(1, (-1, window_length))
    spectrum = 2 * torch.fft.rfft(apply_hann_window(frames))
    derivative_spectrum = torch.fft.rfft(frames * torch.sin(2 * math.pi * cycles / _PERIODS_PER_WINDOW))

    harmonic_bins, noise_bins = (
        slice(first_bin, first_bin + _PERIODS_PER_WINDOW * (_HARMONIC_COUNT + 1), _PERIODS_PER_WINDOW)
        for first_bin in (_PERIODS_PER_WINDOW, _PERIODS_PER_WINDOW // 2)
    )
    harmonics = spectrum[..., harmonic_bins]
    power = compute_power(harmonics)
    phasors = harmonics / power.sqrt()
    deviation = derivative_spectrum[..., harmonic_bins] * harmonics.conj() / power

    # The phase of harmonic k + 1 minus those of harmonics k and 1 does not depend on the window's position.
    relative_phase = phasors[..., 1:] * (phasors[..., :-1] * phasors[..., :1]).conj()
    weights = (periodicity.clamp(min=0).square() * power[..., :4].sum(-1) ** 0.25)[..., None]
    mean_phase = (relative_phase * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-9)
    phase_change = relative_phase * relative_phase.roll(1, 1).conj()
    phases = relative_phase, phase_change, 1.5 * relative_phase * mean_phase.conj()

    log_power = power.log()
    harmonic_channels = [
        (log_power + 2) / 4,
        (log_power - compute_power(spectrum[..., noise_bins]).log()) / 3,
        *torch.view_as_real(2 * deviation).tanh().unbind(-1),
    ]
    f0_change = torch.tanh(15 * torch.log(f0_hz / f0_hz.roll(1, 1)))
    voicing_channels = 3 * periodicity - 1, 2 * torch.log(f0_hz / REFERENCE_F0_HZ), f0_change
    return stack_channels(
        [
            *(part for phase in phases for part in (phase.real, phase.imag)),
            *(channel[..., :_HARMONIC_COUNT] for channel in harmonic_channels),
            *(channel[..., None] for channel in voicing_channels),
        ]
    )


def compute_pulse_image(waveforms: Tensor) -> Tensor:
    """Return the glottal residual and the loudness-normalized waveform, asinh-compressed, as (batch, 2, 1, samples).

    Dividing the spectrum by its minimum-phase envelope leaves the glottal pulses, which generators smear.
    """
    n_fft, hop_length = _FULL_BAND_N_FFT, _FULL_BAND_N_FFT // 2
    window = torch.hann_window(n_fft, device=waveforms.device).sqrt()
    spectrum = torch.stft(waveforms, n_fft, hop_length, window=window, pad_mode="constant", return_complex=True).mT
    envelope = apply_fir_filter(F.pad(compute_power(spectrum), (3, 3), "replicate"), window.new_full([7], 1 / 7))[
        ..., 3:-3
    ]
    cepstrum = torch.fft.irfft(envelope.log())[..., :_ENVELOPE_CEPSTRUM_LENGTH]
    cepstrum[..., 0] /= 2
    log_inverse_filter = torch.view_as_real(-torch.fft.rfft(cepstrum, n_fft))
    log_gain, phase = (part.contiguous() for part in log_inverse_filter.unbind(-1))
    whitened = spectrum * torch.complex(phase.cos(), phase.sin()) * log_gain.exp()
    residual = 16 * invert_stft(whitened, window, hop_length, waveforms.shape[1])

    rms = frame_waveforms(waveforms, 4 * HOP_LENGTH, HOP_LENGTH).square().mean(-1).sqrt()[:, None]
    normalized = waveforms / (F.interpolate(rms, scale_factor=HOP_LENGTH, mode="linear")[:, 0] + 1e-4)
    image = stack_channels([residual[:, None], normalized[:, None]])
    return (image.abs() + (image.square() + 1).sqrt()).log().copysign(image)  # torch.asinh is not vectorized
