"""Says which seconds of a clip's speech or face were faked."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# ONNX Runtime sends telemetry as soon as it is imported. Child processes inherit these variables.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

# Imported on first use, so that importing the package loads no model.
_MODULES_BY_PUBLIC_NAME = {
    "analyze": "deepfake_loc.analysis.pipeline",
    "compare": "deepfake_loc.comparison.pipeline",
    "look_inside": "deepfake_loc.analysis.inspector",
    "Analysis": "deepfake_loc.timeline",
    "Segment": "deepfake_loc.timeline",
    "InputError": "deepfake_loc.errors",
}
__all__ = list(_MODULES_BY_PUBLIC_NAME)


def __getattr__(name: str) -> Any:
    """Import the public attribute `name` from its module on first use."""
    if name not in _MODULES_BY_PUBLIC_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_PUBLIC_NAME[name]), name)
