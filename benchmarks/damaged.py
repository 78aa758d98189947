"""Count how the decoders handle truncated and bit-flipped copies of the tests' clips and of two examples.

    python -m benchmarks.damaged [--copies 1200] [--keep DIRECTORY]

Each copy is decoded in a worker process, as in the app.
The exit status is 1 if any crashed, hung or raised an unexpected error.
"""

import argparse
import re
import tempfile
import threading
from collections import Counter
from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.jobs.worker import Task, Worker
from tests.media.damage import CLIP_FORMATS, corrupt_bytes, decode_file, write_intact_clip

_TIMEOUT_SECONDS = 20


def load_decode_task() -> Task:
    return decode_file


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--copies", type=int, default=1200)
    parser.add_argument("--keep", type=Path, help="leave the copies in this directory, for deepfake-loc analyze")
    args = parser.parse_args()
    worker, outcomes, durations = Worker(load_decode_task, _TIMEOUT_SECONDS), Counter[str](), {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        sources = [write_intact_clip(Path(temporary_directory), name) for name in CLIP_FORMATS]
        sources += {example.path.suffix: example.path for example in EXAMPLES}.values()
        (directory := args.keep or Path(temporary_directory)).mkdir(parents=True, exist_ok=True)
        for seed in range(args.copies):
            source = sources[seed % len(sources)]
            (path := directory / f"{seed}-{source.name}").write_bytes(corrupt_bytes(source.read_bytes(), seed))
            try:
                durations[path.name] = worker.run(path, lambda *_: None, threading.Event())
                outcomes["decoded"] += 1
            except InputError as error:
                outcomes[re.sub(r"[\d,]+ Hz,", "N Hz,", str(error).replace(path.name, "FILE"))] += 1
    worker.kill()
    for outcome, count in outcomes.most_common():
        print(f"{count:5} {outcome}")
    longest = sorted(durations, key=durations.__getitem__)[-5:]
    print("Longest:", ", ".join(f"{name} {durations[name]:.0f} s" for name in longest))
    return any(re.search("crashed|no progress|went wrong|could not be read", outcome) for outcome in outcomes)


if __name__ == "__main__":
    raise SystemExit(main())
