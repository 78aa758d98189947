import pytest
import torch

from deepfake_loc.models.frontends.compact import AudioFrontend
from deepfake_loc.models.frontends.pitch_features import (
    compute_dechirped_image,
    compute_fan_chirp_image,
    compute_pitch_synchronous_image,
)
from deepfake_loc.models.frontends.spectral_features import SpeechFeatures, estimate_f0, extract_low_band, invert_stft

CENTRE_STEP = 25  # at 0.255 s
DECHIRPED_BIN_HZ = 15.625


def synthesize_chirp(chirp_rate, f0_hz=150):
    """Return half a second of a harmonic signal whose F0 passes `f0_hz` at `CENTRE_STEP`."""
    time = torch.arange(8000, dtype=torch.float64) / 16_000 - 0.255
    cycles = f0_hz * (time + chirp_rate * time**2 / 2)
    return sum(torch.sin(2 * torch.pi * k * cycles) / k for k in range(1, 16)).float()[None]


def compute_synchronous_log_power(waveforms):
    speech = SpeechFeatures.from_waveforms(waveforms)
    return 4 * compute_pitch_synchronous_image(speech.low_band, speech.f0_hz, speech.periodicity)[0, 0]


@pytest.mark.parametrize("f0_hz", [85, 140, 230, 330])
def test_estimate_f0_is_within_one_percent(f0_hz):
    estimates, _ = estimate_f0(extract_low_band(0.05 * synthesize_chirp(0, f0_hz)))
    assert estimates[0, 5:-5].numpy() == pytest.approx(f0_hz, rel=0.01)


@pytest.mark.parametrize("chirp_rate", [-2.6, -0.7, 0, 1.5])
def test_chirp_rate_is_estimated_and_compensated(chirp_rate):
    speech = SpeechFeatures.from_waveforms(synthesize_chirp(chirp_rate))
    _, chirp_rates = compute_fan_chirp_image(speech.low_band, speech.low_band_image)
    assert float(chirp_rates[0, CENTRE_STEP]) == pytest.approx(chirp_rate, abs=0.1)
    log_power = 4 * compute_dechirped_image(speech.waveforms, chirp_rates)[0, 0, CENTRE_STEP]
    # 26 dB between the 12th harmonic and the valley after it.
    assert log_power[round(1800 / DECHIRPED_BIN_HZ)] - log_power[round(1875 / DECHIRPED_BIN_HZ)] > 6


@pytest.mark.parametrize(("chirp_rate", "f0_hz"), [(0, 90), (-1.5, 150), (1, 230)])
def test_pitch_synchronous_image_keeps_harmonics_on_their_bins(chirp_rate, f0_hz):
    log_power = compute_synchronous_log_power(synthesize_chirp(chirp_rate, f0_hz))[CENTRE_STEP]
    assert (log_power[6:37:6] - log_power[9:40:6]).min() > 7


def test_pitch_synchronous_image_has_no_more_noise_at_the_end_of_a_long_window():
    noise_log_power = compute_synchronous_log_power(synthesize_chirp(0, 200).repeat(1, 20))[:, 9:40:6]
    assert noise_log_power[-CENTRE_STEP].max() < noise_log_power[CENTRE_STEP].max() + 1


def test_audio_frontend_freezes_new_pitch_branches_and_starts_without_their_effect():
    frontend = AudioFrontend(with_pitch=True).train()
    assert not frontend.pitch.training
    assert not any(parameter.requires_grad for parameter in frontend.pitch.parameters())
    features = frontend.eval()(synthesize_chirp(1))
    assert frontend.classify_branches(features).shape == (1, 7, 25)
    assert torch.equal(frontend.project_features(features), features[:, :256])


@pytest.mark.parametrize(("n_fft", "hop_length", "sample_count"), [(252, 63, 10_240), (512, 256, 10_880)])
def test_invert_stft_matches_torch_on_a_modified_spectrum(n_fft, hop_length, sample_count):
    torch.manual_seed(0)
    window = torch.hann_window(n_fft)
    spectrum = torch.stft(torch.randn(2, sample_count), n_fft, hop_length, window=window, return_complex=True)
    spectrum *= torch.rand(spectrum.shape)
    expected = torch.istft(spectrum, n_fft, hop_length, window=window, length=sample_count)
    torch.testing.assert_close(invert_stft(spectrum.mT, window, hop_length, sample_count), expected)
