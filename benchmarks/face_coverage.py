"""How many of the large faces that YuNet finds are examined, by pose and by demographic group.

    python -m benchmarks.face_coverage VIDEO_DIRECTORY YUNET.onnx [--demographics VideoDemographics.csv]

Use videos of people whom the face detector was not trained on. The first 3 s of each are tracked, and YuNet runs on two
frames a second. With CREMA-D's `VideoDemographics.csv`, a file whose name starts with an actor's id counts towards that
actor's groups.
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from deepfake_loc.analysis.windows import MIN_INPUT_FRAMES
from deepfake_loc.media.container import find_media_files
from deepfake_loc.media.face_detector import FaceDetection, is_same_face
from deepfake_loc.media.faces import Face, drop_covered_faces, track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.training.face_examples import MIN_TEACHER_SCORE, Teacher, estimate_yaw

MAX_FRAMES = 75
SAMPLED_FRAMES = slice(6, None, 12)
MIN_LARGE_FACE_PIXELS = 64
POSES = {"frontal": 0.12, "turned": 0.3, "near profile": np.inf}  # each one's upper limit of `estimate_yaw`
SENIOR_AGE = 50


def read_groups(path: Path) -> dict[str, list[str]]:
    """Return the names of each actor's groups, by actor id, from CREMA-D's table at `path`."""
    with path.open(newline="") as file:
        return {
            row["ActorID"]: [
                *(f"{column}: {row[column]}" for column in ("Sex", "Race", "Ethnicity")),
                f"Age: {'from' if int(row['Age']) >= SENIOR_AGE else 'under'} {SENIOR_AGE}",
            ]
            for row in csv.DictReader(file)
        }


def is_match(face: Face, reference: FaceDetection, image_size: np.ndarray) -> bool:
    """Return whether the tracked `face` is YuNet's `reference`, in an image of `image_size` (width, height)."""
    corner, extent = np.reshape(face.box, (2, 2)) * image_size
    return is_same_face(corner + extent / 2, extent[0], reference.center, reference.size)


def pair_faces(
    faces: list[Face], references: list[FaceDetection], image_size: np.ndarray
) -> Iterator[tuple[FaceDetection, Face | None]]:
    """Yield each large, confident face of `references` with the one of `faces` that matches it, if any."""
    for reference in references:
        if reference.score >= MIN_TEACHER_SCORE and reference.size >= MIN_LARGE_FACE_PIXELS:
            yield reference, next((face for face in faces if is_match(face, reference, image_size)), None)


def main() -> None:
    """Print a Markdown table of coverage, then the unmatched faces, the landmark error and the tracking time."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video_directory", type=Path)
    parser.add_argument("teacher", type=Path, help="YuNet's ONNX file")
    parser.add_argument("--demographics", type=Path, help="CREMA-D's VideoDemographics.csv")
    args = parser.parse_args()
    teacher = Teacher(args.teacher)
    groups = read_groups(args.demographics) if args.demographics else {}

    outcomes: dict[str, list[tuple[Path, bool]]] = defaultdict(list)
    landmark_errors, frame_count, unmatched_count, cpu_seconds = [], 0, 0, 0.0
    for path in find_media_files(args.video_directory):
        images = [image for image in islice(stream_video(path), MAX_FRAMES) if image is not None]
        start_seconds = time.process_time()
        frames = list(drop_covered_faces(track_faces(images)))
        cpu_seconds += time.process_time() - start_seconds
        frame_count += len(frames)
        track_lengths = Counter(face.id for frame in frames for face in frame.faces)
        for image, frame in zip(images[SAMPLED_FRAMES], frames[SAMPLED_FRAMES], strict=True):
            image_size, references = np.array(image.shape[1::-1]), teacher.detect_faces(image)
            faces = [face for face in frame.faces if track_lengths[face.id] >= MIN_INPUT_FRAMES]
            unmatched_count += sum(not any(is_match(face, each, image_size) for each in references) for face in faces)
            for reference, face in pair_faces(faces, references, image_size):
                pose = next(name for name, limit in POSES.items() if estimate_yaw(reference.landmarks) < limit)
                for row in ["All", f"Pose: {pose}", *groups.get(path.name.split("_")[0], [])]:
                    outcomes[row].append((path, face is not None))
                if face:
                    distances = np.linalg.norm(face.landmarks * image_size - reference.landmarks, axis=1)
                    landmark_errors.append(distances.mean() / reference.size)

    print("| | Videos | Faces | Examined |\n|---|---|---|---|")
    for row, pairs in sorted(outcomes.items()):
        paths, is_examined = zip(*pairs, strict=True)
        print(f"| {row} | {len(set(paths))} | {len(pairs)} | {sum(is_examined)} ({np.mean(is_examined):.1%}) |")
    print(f"\nExamined faces that YuNet does not find: {unmatched_count}")
    print(f"Mean distance from YuNet's landmarks: {np.mean(landmark_errors):.1%} of the face's size")
    print(f"Tracking: {1000 * cpu_seconds / frame_count:.1f} CPU ms per frame")


if __name__ == "__main__":
    main()
