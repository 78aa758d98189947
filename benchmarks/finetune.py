"""What `finetune` gains from a few minutes of a generator that the weights never trained on, and what it forgets.

    python benchmarks/finetune.py FORGED --work DIR [options of finetune]

FORGED is speech that forge wrote with the generator --family held out. That generator's cached utterances become a
directory of pairs. The weights are then scored, before and after, on its clips of other people.
"""

import argparse
import json
import zlib
from pathlib import Path

import numpy as np

from deepfake_loc.analysis.calibration import load_calibrations
from deepfake_loc.analysis.inference import InferenceRunner
from deepfake_loc.cli import main as run_cli
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.subsets import sample
from deepfake_loc.files import compute_sha256
from deepfake_loc.models.checkpoint import DEFAULT_WEIGHTS_PATH, Checkpoint, resolve_weights_path
from deepfake_loc.models.detector import select_device
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE
from deepfake_loc.training.calibrate import measure_error_rates
from deepfake_loc.training.calibration_samples import collect_samples
from deepfake_loc.training.pairs import find_pairs

MAX_PAIR_MINUTES = 10
PEAK_AMPLITUDE = 0.7


def write_pairs(dataset_directory: Path, generator: str, pairs_directory: Path) -> float:
    """Write `generator`'s cached utterances and their genuine sources as pairs, and return the synthetic minutes."""
    entries = json.loads((dataset_directory / "labels.json").read_text())
    person_by_source_id = {zlib.crc32(entry["original"].encode()): entry["person"] for entry in entries}
    cache_directory = dataset_directory / "cache"
    paths = [
        path for name in (generator, f"{generator}-tts") for path in sorted((cache_directory / name).glob("*.npy"))
    ]
    minutes = 0.0
    for path in paths:
        synthetic = np.load(path)
        if len(synthetic) < SAMPLE_RATE or minutes >= MAX_PAIR_MINUTES or int(path.stem) not in person_by_source_id:
            continue
        minutes += len(synthetic) / SAMPLE_RATE / 60
        genuine = np.load(cache_directory / "genuine" / path.name)
        relative_path = Path(person_by_source_id[int(path.stem)], f"{path.parent.name}-{path.stem}.flac")
        for kind, waveform in (("genuine", genuine), ("synthetic", synthetic)):
            normalized = PEAK_AMPLITUDE * waveform / np.abs(waveform).max()
            write_clip(pairs_directory / kind / relative_path, normalized, Codec("flac", ".flac", SAMPLE_RATE))
    return minutes


def select_test_sets(
    dataset_directory: Path, generator: str, pairs_directory: Path, max_clips: int
) -> dict[str, list[LabelledClip]]:
    """Return up to `max_clips` clips for each row of the table, from people that fine-tuning did not train on."""
    split_by_person = {clip.person: clip.split for clip, _ in find_pairs(pairs_directory, 0)}
    clips = [clip for clip in read_dataset(dataset_directory).clips if split_by_person.get(clip.person) != "train"]
    val, train = ([clip for clip in clips if clip.split == split] for split in ("val", "train"))
    test_sets = {
        f"{generator}, other people": [clip for clip in val if clip.groups["generator"].startswith(generator)],
        "Genuine, people in no pair": [
            clip for clip in val if not clip.segments and clip.person not in split_by_person
        ],
        "Genuine, the first training set": [clip for clip in train if not clip.segments],
        "Other generators, the first training set": [clip for clip in train if clip.segments],
    }
    return {name: sample(members, max_clips) for name, members in test_sets.items()}


def measure_weights(
    weights_path: Path, test_sets: dict[str, list[LabelledClip]], cache_prefix: Path
) -> dict[str, dict[str, float]]:
    """Return the audio error rates of `weights_path` on each test set, cached in a file at `cache_prefix`."""
    cache_path = Path(f"{cache_prefix}-{compute_sha256(resolve_weights_path(weights_path))[:8]}.json")
    if not cache_path.exists():
        checkpoint = Checkpoint.load(weights_path)
        runner = InferenceRunner(checkpoint.build_detector(), select_device(), checkpoint.inference)
        calibration = load_calibrations(checkpoint)["audio"]
        rates = {
            name: measure_error_rates(collect_samples(runner, clips)["audio"], calibration, "audio")
            for name, clips in test_sets.items()
        }
        cache_path.write_text(json.dumps(rates))
    return json.loads(cache_path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("forged", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--weights", type=Path, default=DEFAULT_WEIGHTS_PATH)
    parser.add_argument("--family", default="piper-cori")
    parser.add_argument("--clips", type=int, default=200, help="maximum clips per row")
    args, finetune_options = parser.parse_known_args()
    pairs_directory, tuned_directory = args.work / args.family, args.work / "tuned"
    print(f"{write_pairs(args.forged, args.family, pairs_directory):.1f} minutes of {args.family}")
    command = ["finetune", str(pairs_directory), "--init", str(args.weights), "--out", str(tuned_directory)]
    if status := run_cli([*command, *finetune_options]):
        raise SystemExit(status)
    test_sets = select_test_sets(args.forged, args.family, pairs_directory, args.clips)
    cache_prefix = args.work / f"{args.family}-{args.clips}"
    before, after = (measure_weights(path, test_sets, cache_prefix) for path in (args.weights, tuned_directory))
    print("\n| Clips | Count | Rate | Before | After |\n|---|---|---|---|---|")
    for name, clips in test_sets.items():
        for rate in before[name]:
            print(
                f"| {name} | {len(clips)} | {rate} | {100 * before[name][rate]:.1f} | {100 * after[name][rate]:.1f} |"
            )


if __name__ == "__main__":
    main()
