"""Task loaders for real worker processes. The clip's name selects the task's behaviour."""

import os
import time

from deepfake_loc.errors import InputError


def load_scripted_task(store):
    def run_task(clip, on_progress):
        store.save_result(clip, "pid", {"pid": os.getpid()})
        on_progress(1, 2)
        if clip.name == "crash":
            os._exit(1)
        if clip.name == "refused":
            raise InputError(f"{clip.media_path.name} is invalid.")
        if clip.name == "bug":
            raise ZeroDivisionError("/secret/path")
        while clip.name == "hang" and not (store.directory / "release").exists():
            time.sleep(0.05)

    return run_task


def load_without_weights(store):
    raise InputError("The weights are missing.")
