"""Extract the utterances that the shipped audio weights were trained on, for deepfake-loc forge --labelled-speech.

speech_sources.csv.gz lists each by its public repository, commit and path. Most state no licence: do not redistribute.
"""

import argparse
import csv
import gzip
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

SOURCES_PATH = Path(__file__).with_name("speech_sources.csv.gz")
LABEL_KEYS = "source", "generator", "speaker", "pair_key", "split"


def extract_repository(clone: Path, rows: list[dict[str, str]], output_directory: Path) -> list[dict[str, str]]:
    """Copy the files that `rows` list from the git repository `clone`, and return their label entries."""
    entries = []
    with subprocess.Popen(
        ["git", "-C", clone, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as git:
        assert git.stdin and git.stdout
        for row in rows:
            git.stdin.write(f"{row['commit']}:{row['path']}\n".encode())
            git.stdin.flush()
            header = git.stdout.readline().split()
            if not header or header[-1] == b"missing":
                sys.exit(f"{clone} lacks {row['path']} at commit {row['commit']}.")
            content = git.stdout.read(int(header[2]) + 1).removesuffix(b"\n")
            name = header[0].decode() + Path(row["path"]).suffix.lower()
            (output_directory / name).write_bytes(content)
            group = "genuine" if row["label"] == "genuine" else "whole"
            entries.append({"file": name, "group": group, **{key: row[key] for key in LABEL_KEYS}})
    return entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, help="holds the clone of each OWNER/NAME as OWNER+NAME")
    parser.add_argument("out", type=Path, help="the output directory")
    args = parser.parse_args()
    rows_by_repository = defaultdict(list)
    with gzip.open(SOURCES_PATH, "rt", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rows_by_repository[row["repo"]].append(row)
    clones = {repository: args.clones / repository.replace("/", "+") for repository in rows_by_repository}
    commands = [f"git clone https://github.com/{name} {path}" for name, path in clones.items() if not path.is_dir()]
    if commands:
        sys.exit("\n".join(["These clones are missing:", *commands]))
    args.out.mkdir(parents=True, exist_ok=True)
    entries = []
    for repository, rows in rows_by_repository.items():
        entries += extract_repository(clones[repository], rows, args.out)
    labels_path, labels_text = args.out / "labels.json", json.dumps(entries)
    if labels_path.exists() and labels_path.read_text("utf-8") != labels_text:
        sys.exit(f"{labels_path} holds other labels: choose another output directory.")
    labels_path.write_text(labels_text, "utf-8")


if __name__ == "__main__":
    main()
