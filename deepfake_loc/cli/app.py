"""Open the web app.

It listens on 127.0.0.1. GRADIO_SERVER_PORT and GRADIO_SERVER_NAME set the defaults of --port and --host. On any
other host, and in a project that has users, everyone must log in: see `deepfake-loc users`.
"""

import argparse
import os
import socket
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepfake_loc.cli._label_map import add_label_map_option
from deepfake_loc.cli._score_format import add_score_format_options, parse_score_formats
from deepfake_loc.errors import InputError

if TYPE_CHECKING:
    from deepfake_loc.evaluation.study import Study
    from deepfake_loc.jobs.runner import JobManager
    from deepfake_loc.store import Store

_LOCAL_HOSTS = ("127.0.0.1", "localhost")
_DEFAULT_PORTS = range(7860, 7960)
_SHUTDOWN_TIMEOUT_SECONDS = 2


def add_project_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--project", type=Path, metavar="DIR", help="where clips are stored (default: your data directory)"
    )


def get_project_directory(args: argparse.Namespace) -> Path:
    """Return `--project`, or the platform's data directory for this program."""
    import platformdirs

    return args.project or platformdirs.user_data_path("deepfake-loc", appauthor=False)


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_option(parser)
    parser.add_argument("--weights", type=Path, help="a checkpoint or a run's directory; default: the shipped one")
    parser.add_argument("--device", help="cpu, cuda or mps; default: a GPU if there is one")
    parser.add_argument("--host", default=os.environ.get("GRADIO_SERVER_NAME") or _LOCAL_HOSTS[0])
    parser.add_argument(
        "--port", type=int, default=os.environ.get("GRADIO_SERVER_PORT") or None, help="default: 7860, or the next free"
    )
    parser.add_argument("--public", action="store_true", help="let anyone check clips, with no log-in, within limits")
    parser.add_argument("--annotator", metavar="NAME", help="whose reviews these are, where nobody logs in; remembered")
    parser.add_argument("--no-browser", action="store_true", help="do not open the app in a browser")
    research = parser.add_argument_group("the Research page")
    named_paths: dict[str, Any] = {"action": "append", "default": [], "metavar": "[NAME=]PATH"}
    research.add_argument("--checkpoint", **named_paths, help="more weights to inspect and compare; may be repeated")
    research.add_argument(
        "--dataset", type=Path, metavar="LABELS", help="a data set's directory or label file, as for evaluate"
    )
    research.add_argument(
        "--predictions", **named_paths, help="a system's predictions on the data set; may be repeated"
    )
    research.add_argument("--split", metavar="NAME", help="only the data set's train, val or test")
    research.add_argument("--fps", type=float, default=1, help="frames a second, for predictions that count frames")
    add_score_format_options(research, has_named_systems=True)
    add_label_map_option(parser)


def run(args: argparse.Namespace) -> int:
    """Validate the options, lock and open the project, and serve the app until it is interrupted."""
    from deepfake_loc.jobs.inspection import INSPECTION_JOB_KIND, load_inspection
    from deepfake_loc.jobs.runner import JobManager
    from deepfake_loc.jobs.tasks import build_task_loaders
    from deepfake_loc.store.recovery import lock_project
    from deepfake_loc.store.users import validate_user_name

    if args.weights and not args.weights.exists():
        raise InputError(f"{args.weights} does not exist.")
    if args.annotator:
        validate_user_name(args.annotator)
    checkpoints = {args.weights.resolve().name if args.weights else "Shipped weights": args.weights}
    checkpoints |= _parse_named_paths(args.checkpoint, reserved_names=checkpoints)
    study = _load_study(args)
    loaders = build_task_loaders(args.weights, args.device)
    if not args.public:
        loaders[INSPECTION_JOB_KIND] = partial(load_inspection, checkpoints, args.device)
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    project_directory = get_project_directory(args)
    with lock_project(project_directory), _bind_socket(args.host, args.port) as listener:
        store = _open_project(project_directory, args.annotator)
        with JobManager(store, loaders) as jobs:
            _serve_app(args, store, jobs, study, listener)
    return 0


def _parse_named_paths(options: list[str], reserved_names: Collection[str] = ()) -> dict[str, Path]:
    """Parse each PATH or NAME=PATH into existing paths by unique name. A PATH that exists may contain "="."""
    paths: dict[str, Path] = {}
    for option in options:
        name, path = "", option
        if "=" in option and not Path(option).exists():
            name, path = option.split("=", 1)
        if not Path(path).exists():
            raise InputError(f"{path} does not exist.")
        name = name or Path(path).resolve().name
        if name in paths or name in reserved_names:
            raise InputError(f"Two paths are called {name}. Give one another name, as NAME={path}.")
        paths[name] = Path(path)
    return paths


def _load_study(args: argparse.Namespace) -> Study | None:
    """Validate the Research page's options, and return its data set with the predictions, or None without one."""
    from deepfake_loc.evaluation.study import Study

    if args.public and (args.checkpoint or args.dataset):
        raise InputError("--public has no Research page, so it does not go with --checkpoint or --dataset.")
    if not args.dataset and (args.predictions or args.split):
        raise InputError("--predictions and --split need a --dataset.")
    if not args.dataset and args.label_map:
        raise InputError("--label-map needs a --dataset. A label file that is imported in the app is mapped there.")
    if not args.fps > 0:
        raise InputError(f"--fps must be above 0, not {args.fps:g}.")
    if not args.dataset:
        return None
    prediction_paths = _parse_named_paths(args.predictions)
    score_formats = parse_score_formats(args, prediction_paths)
    return Study.read(
        args.dataset, prediction_paths, args.split, args.fps, label_map=args.label_map, score_formats=score_formats
    )


def _open_project(directory: Path, annotator: str | None) -> Store:
    """Open the locked project in `directory`, report on stderr what was recovered, and remember `annotator`."""
    from deepfake_loc.annotation.team import Team
    from deepfake_loc.store.recovery import open_and_recover

    store, recovery = open_and_recover(directory)
    team = Team(store)
    team.refresh_outcomes([clip.id for clip in recovery.restored_clips] + recovery.updated_clip_ids)
    if annotator:
        team.update_settings(annotator=annotator)
    if recovery.damaged_database_path:
        print(f"The project's database was damaged. It is kept as {recovery.damaged_database_path}.", file=sys.stderr)
    if recovery.updated_clip_ids:
        print(
            "The project's database was older than its clips' directories. Clips whose newer edits were restored: "
            f"{len(recovery.updated_clip_ids)}.",
            file=sys.stderr,
        )
    if recovery.restored_clips:
        print(
            f"Clips restored from their directories: {len(recovery.restored_clips)}. Any whose owner is unknown are "
            "on the Annotate page, where only leads see them until they are assigned; some may be private clips from "
            "the Check page. Check the project's users and rules, which only the database holds.",
            file=sys.stderr,
        )
    return store


def _serve_app(
    args: argparse.Namespace, store: Store, jobs: JobManager, study: Study | None, listener: socket.socket
) -> None:
    """Print the app's address and serve it on `listener`. Gradio is imported here, while the workers load models."""
    import threading
    import webbrowser

    import uvicorn

    from deepfake_loc.examples import EXAMPLES
    from deepfake_loc.jobs.worker import freeze_new_objects

    is_local = args.host in _LOCAL_HOSTS
    with freeze_new_objects():
        from deepfake_loc.ui.server import create_app

        app = create_app(store, jobs, EXAMPLES, is_local, args.public, study)
    url = "http://{}:{}".format(*listener.getsockname())
    print(f"deepfake-loc is at {url} and keeps clips in {store.directory}. Ctrl+C stops it.", flush=True)
    if app.state.services.is_login_required() and not store.users.list_all():
        print("Nobody can log in yet. Add a user with: deepfake-loc users add NAME --lead", flush=True)
    if is_local and not args.no_browser:
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS)
    uvicorn.Server(config).run([listener])


def _bind_socket(host: str, port: int | None) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or on the first free default port if `port` is None."""
    for candidate_port in _DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate_port))
        except (OSError, OverflowError) as error:
            last_error = error
    raise InputError(f"The app cannot listen on {host}, port {candidate_port}: {last_error}.")
