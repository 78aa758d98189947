"""Converting the checkpoints of earlier releases to the current format.

Format 1 is release 0.1.0's, and format 2 that of 0.2.0 and 0.3.0. The values here are literals, not the configs'
defaults, so that an old checkpoint keeps its results when a default changes.
"""

import copy
from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 3

# The fields that format 1 may lack.
_V1_HBMNET_SWITCHES = {
    "fusion": "attention",
    "cpg": True,
    "fpg": True,
    "inference": "both",
    "content": True,
    "bidirectional": True,
}
_V1_T3TRACER_SWITCHES = {
    "ffa": True,
    "afa": True,
    "smdam": True,
    "anomaly_gate": True,
    "gated_fusion": True,
    "branches": "both",
}

# The constants that release 0.3.0 had in its code, and applied to formats 1 and 2 alike.
_V2_INFERENCE = {
    "decoding": {
        "max_cells": 200,
        "max_proposals": 10,
        "soft_nms_sigma": 0.72,
        "soft_nms_iou_threshold": 0.2,
        "coarse_logit_levels": [-1.5, 0.0, 1.5],
        "coarse_min_frames": 4,
    },
    "speech": {
        "probability_threshold": 0.5,
        "min_clip_speech_frames": 15,
        "context_radius_frames": 40,
        "min_context_speech_frames": 5,
        "narrowband_ratio_db": -35,
        "examines_narrowband": False,
    },
    "quality": {
        "min_dynamic_range_db": 33,
        "min_audio_bit_rate": 50_000,
        "min_video_bit_rate": 160_000,
        "reference_pixel_count": 640 * 360,
        "pixel_count_exponent": 0.75,
    },
    "frame_rate": {
        "correlation_rates_hz": [50, 62.5, 75, 80, 22_050 / 256, 93.75],
        "min_lag_seconds": 0.025,
        "max_lag_seconds": 0.6,
        "max_score": 8,
        "max_patch_score": 5,
        "echo_scores": [3, 8],
        "mains_rate_hz": 50,
        "buzz_score": 10,
        "buzz_radius_frames": 35,
        "max_score_near_buzz": 2,
        "peak_rates_hz": [40, 22_050 / 512, 50, 62.5, 80, 22_050 / 256, 93.75],
        "peak_band_hz": [300, 7600],
        "equipment_rates_hz": [60, 75, 100],
        "loop_shifts_hz": [6, 11],
        "loop_chance_score": 3,
        "loop_weight": 2,
    },
}
_V2_POSTPROCESSING = {
    "propose": {
        "logit_levels": [-3, -2, -1, 0, 1, 2],
        "min_span_seconds": 0.16,
        "max_short_span_seconds": 2.4,
        "min_long_run_seconds": 2.4,
        "min_examined_fraction": 0.9,
        "trend_radius_seconds": 0.6,
    },
    "score": {
        "audio_smoothing_frames": 5,
        "context_radius_seconds": 5,
        "flank_seconds": 0.24,
        "hbmnet_score_floor": 1e-3,
        "long_span_quantile": 0.25,
        "max_brief_span_seconds": 3.84,
        "frame_correlation_range": [0.5, 3],
        "harmonic_peaks_range": [3, 7],
    },
    "suppress": {
        "max_covered_fraction": 0.25,
        "duplicate_decay": 0.1,
        "prefers_short_spans": False,
        "boundary_radius_frames": 4,
        "boundary_prior_weight": 0.02,
        "proposals_per_second": 1,
        "min_proposal_count": 50,
        "track_merge_iou": 0.5,
    },
    "threshold": {
        "degraded_odds_divisor": 9,
        "false_alarm_fraction_with_face": 2 / 3,
        "long_clip_seconds": 600,
    },
}

# The names of format 2 and their replacements.
_V2_MODULE_NAMES = {
    "across_clip": "afa",
    "ahead": "anticausal_conv",
    "attend": "attention",
    "back": "causal_conv",
    "coarse": "cpg",
    "difference": "difference_attention",
    "feed": "feed_forward",
    "fine": "fpg",
    "for_joins": "boundary_projection",
    "from_bins": "spectral_projection",
    "from_channels": "channel_projection",
    "from_cores": "core_projection",
    "from_unit": "unit_projection",
    "joins": "smdam",
    "narrow": "reduce",
    "places": "position_bias",
    "plain": "frame_attention",
    "within_frames": "ffa",
}
_V2_CALIBRATION_FIELDS = {
    "frame": "frame_weights",
    "short": "short_span_weights",
    "long": "long_span_weights",
    "local": "local_weights",
    "usual_seconds": "reference_seconds",
    "tail": "tail_scale",
    "poorer_rates": "degraded_error_rates",
}
_V2_FEATURE_NAMES = {
    "short_span_weights": {
        "inside": "mean_logit",
        "contrast": "flank_contrast",
        "length": "log_duration",
        "grid": "frame_correlation",
    },
    "long_span_weights": {"middle": "mean_logit", "low": "quantile_logit", "comb": "harmonic_peaks"},
    "local_weights": {
        "frame": "frame_logit",
        "above": "relative_logit",
        "grid": "frame_correlation",
        "grid above": "relative_frame_correlation",
    },
}
# The audio features that were added in 0.3.0. Calibrations of earlier releases give them no weight.
_V2_OPTIONAL_AUDIO_FEATURES = {
    "short_span_weights": ["frame_correlation"],
    "long_span_weights": ["harmonic_peaks"],
    "local_weights": ["frame_correlation", "relative_frame_correlation"],
}


def migrate_checkpoint[Array](
    metadata: Mapping[str, Any], tensors: Mapping[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a checkpoint's `metadata` and `tensors` in format `FORMAT_VERSION`, without changing the arguments.

    Keys that no release wrote are passed on, for the strict loader to reject.
    """
    migrated = copy.deepcopy(dict(metadata))
    if migrated["format_version"] == 1:
        config = migrated["config"]
        config["hbmnet"] = _V1_HBMNET_SWITCHES | config["hbmnet"]
        config["t3tracer"] = _V1_T3TRACER_SWITCHES | config["t3tracer"]
        config.setdefault("pitch_views", False)
        migrated.setdefault("history", [])
        migrated["format_version"] = 2
    if migrated["format_version"] == 2:
        migrated["inference"] = copy.deepcopy(_V2_INFERENCE)
        migrated["calibration"] = {
            track: _migrate_v2_calibration(track, calibration) for track, calibration in migrated["calibration"].items()
        }
        tensors = migrate_tensor_names(tensors)
        migrated["format_version"] = 3
    return migrated, dict(tensors)


def migrate_tensor_names[Array](tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Rename the keys of a `Detector` state dict of formats 1 and 2. Current names are left as they are."""

    def rename_tensor(name: str) -> str:
        if name.startswith("speech_encoder."):  # these names are those of transformers
            return name
        return ".".join(_V2_MODULE_NAMES.get(part, part) for part in name.split("."))

    return {rename_tensor(name): tensor for name, tensor in tensors.items()}


def _rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    """Copy `values`, replacing each key that is in `new_names`."""
    return {new_names.get(key, key): value for key, value in values.items()}


def _migrate_v2_calibration(track: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the `stored` calibration of `track` from format 1 or 2 to format 3."""
    calibration = _rename_keys({"poorer_rates": {}, "local": {}, **stored}, _V2_CALIBRATION_FIELDS)
    for field, feature_names in _V2_FEATURE_NAMES.items():
        weights = _rename_keys(calibration[field], feature_names)
        if weights and track == "audio":
            weights = dict.fromkeys(_V2_OPTIONAL_AUDIO_FEATURES[field], 0.0) | weights
        calibration[field] = weights
    return calibration | {"long_span_penalties": {}, "postprocessing": copy.deepcopy(_V2_POSTPROCESSING)}
