"""Assemble the files of a Hugging Face Space: `python spaces/assemble.py DIRECTORY`."""

import argparse
import shutil
import sys
import tomllib
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
COPIED_FILES = ("spaces/space.py", "spaces/README.md", "app.py")
# A Space on CPU needs none of the CUDA libraries that PyPI's torch depends on.
CPU_INDEX_OPTION = "--extra-index-url https://download.pytorch.org/whl/cpu"


def assemble_space(directory: Path) -> None:
    """Write the Space's entry point, README, requirements and a copy of the package into `directory`.

    The package is copied because a Space installs its requirements before it has the repository's files. Raises
    `FileExistsError` if this would replace a file, unless `directory` holds an earlier assembly.
    """
    names = ["deepfake_loc", "requirements.txt", *(Path(name).name for name in COPIED_FILES)]
    existing_names = [name for name in names if (directory / name).exists()]
    if existing_names and existing_names != names:
        raise FileExistsError(f"{directory} already has {', '.join(existing_names)}. Choose an empty directory.")
    if existing_names:
        shutil.rmtree(directory / "deepfake_loc")  # a stale module in cli/ would be loaded as a command
    shutil.copytree(
        REPOSITORY_ROOT / "deepfake_loc", directory / "deepfake_loc", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in COPIED_FILES:
        shutil.copy(REPOSITORY_ROOT / name, directory)
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = "\n".join([CPU_INDEX_OPTION, *project["dependencies"], ""])
    (directory / "requirements.txt").write_text(requirements, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    try:
        assemble_space(parser.parse_args().directory)
    except FileExistsError as error:
        sys.exit(str(error))
