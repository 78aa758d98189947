"""The `deepfake-loc` command. Each public module here is one subcommand.

A module has `configure(parser)` and `run(args) -> int`, and the first line of its docstring is its help. It imports
the rest of the package inside `run`, so that `--help` answers at once.
"""

import argparse
import io
import pkgutil
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module

from deepfake_loc import __version__
from deepfake_loc.errors import InputError

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT, as shells report it


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (by default `sys.argv`), and return the exit status. Bad input gives 1."""
    parser = argparse.ArgumentParser(
        prog="deepfake-loc", description="Says which seconds of a clip's speech or face were faked."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")):
        module = import_module(f"{__name__}.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=description.partition("\n")[0], description=description)
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    args.command_line = shlex.join([parser.prog, *(sys.argv[1:] if argv is None else argv)])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a file's name may not fit the terminal's encoding
    try:
        return args.run(args)
    except (InputError, OSError) as error:
        print(f"deepfake-loc: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED_EXIT_STATUS
