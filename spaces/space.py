"""The entry point of a Hugging Face Space: `deepfake-loc app --public`."""

import sys

from deepfake_loc.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["app", "--public", *sys.argv[1:]]))
