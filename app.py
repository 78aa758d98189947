"""`python app.py` is `deepfake-loc app`."""

import sys

from deepfake_loc.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["app", *sys.argv[1:]]))
