"""From a clip to calibrated findings."""
