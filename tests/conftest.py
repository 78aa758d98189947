"""Environment variables for every test, and a faster collection."""

import os

import pytest

from deepfake_loc.jobs.worker import freeze_new_objects

# Disables transcription even if the default model is cached. huggingface_hub rejects this name before it connects.
os.environ["DEEPFAKE_LOC_WHISPER"] = "no such model"
# huggingface_hub overflows on the very large timeouts that some environments set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "120"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with freeze_new_objects():
        return (yield)
