"""`deepfake-loc analyze` on many clips: resuming, injected faults, and a real Dask cluster."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from deepfake_loc.cli import main
from deepfake_loc.cli._clips import collect_clips
from deepfake_loc.errors import InputError
from deepfake_loc.jobs import batch, resuming
from deepfake_loc.jobs.batch import BatchJob, BatchSettings, Outcome
from deepfake_loc.jobs.tasks import load_analysis
from deepfake_loc.labels import LabelSet, write_labels
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.store import Store
from deepfake_loc.timeline import Analysis, Media, Segment, TrackReport
from tests.media.speech import FAKED
from tests.media.synthetic import write_clip

# Python runs this at the start of each process. Opening a clip then does what a faulty decoder would, and
# the models are those of `stub_analyzer`.
FAULT_INJECTOR = """
import importlib, os, signal, sys, time, types

def get_stub_attribute(name):
    if name not in ("Analyzer", "resolve_weights_path"):
        raise AttributeError(name)
    return getattr(importlib.import_module("tests.jobs.stub_analyzer"), name)

for name in "deepfake_loc.analysis.pipeline", "deepfake_loc.models.checkpoint":
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__getattr__ = get_stub_attribute

def inject_fault(event, values):
    if event == "open" and str(values[0]).endswith("crash.wav"):
        os.kill(os.getpid(), signal.SIGKILL)
    if event == "open" and str(values[0]).endswith("hang.wav") and not os.path.exists(pid_file := f"{values[0]}.pid"):
        with open(pid_file + "~", "w") as file:
            file.write(str(os.getpid()))
        os.rename(pid_file + "~", pid_file)
        time.sleep(600)

sys.addaudithook(inject_fault)
"""


def write_speech(path, start=1):
    """Write one second of speech, from second `start` of an example, to `path`."""
    path.parent.mkdir(exist_ok=True)
    return write_clip(path, video=None, audio="pcm_s16le", waveform=FAKED[start * 16_000 :][:16_000])


@pytest.fixture
def injected_faults(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULT_INJECTOR)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.fixture(scope="module")
def run_job():
    task = resuming.load_batch_task(None, "cpu")
    return lambda job: task(job, lambda *_: None)


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory, run_job):
    directory = tmp_path_factory.mktemp("finished")
    assert not run_job(BatchJob(write_speech(directory / "a.wav"), directory / "out/a.wav.json")).reused
    return directory


@pytest.fixture
def job(tmp_path, finished_directory):
    """A job whose result exists."""
    shutil.copytree(finished_directory, tmp_path, dirs_exist_ok=True)
    return BatchJob(tmp_path / "a.wav", tmp_path / "out/a.wav.json")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def test_batch_task_reuses_a_complete_result_without_writing(run_job, job):
    before = {path: path.stat().st_mtime_ns for path in job.result_path.parent.iterdir()}
    assert run_job(job).reused and len(before) == 2
    assert {path: path.stat().st_mtime_ns for path in job.result_path.parent.iterdir()} == before


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "zeroed"])
def test_batch_task_recomputes_a_damaged_result(run_job, job, suffix, damage):
    path, original = job.result_path.with_suffix(suffix), job.result_path.read_bytes()
    content, half = path.read_bytes(), path.stat().st_size // 2
    path.unlink()
    if damage != "missing":
        zeroed = content[:half] + bytes(500) + content[half + 500 :]
        path.write_bytes({"empty": b"", "truncated": content[:half], "zeroed": zeroed}[damage])
    assert not run_job(job).reused
    assert job.result_path.read_bytes() == original and run_job(job).reused


def test_batch_task_recomputes_for_other_content_of_the_same_size_and_date(run_job, job):
    before = job.clip_path.stat()
    os.utime(write_speech(job.clip_path, start=2), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert job.clip_path.stat().st_size == before.st_size
    earlier = Analysis.load(job.result_path)
    outcome = run_job(job)
    assert not outcome.reused and run_job(job).reused
    kept = Analysis.load(outcome.kept_path)
    assert kept.to_dict() == earlier.to_dict() and kept.curves.keys() == earlier.curves.keys() != set()


@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_batch_task_does_not_replace_a_file_of_the_user(run_job, tmp_path, suffix):
    job = BatchJob(write_speech(tmp_path / "a.wav"), tmp_path / "a.wav.json")
    job.result_path.with_suffix(suffix).write_text('{"format_version": 1, "segments": []}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=f"a.wav{suffix} .* not replaced"):
        run_job(job)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_batch_task_reports_a_tag_that_declares_generated_content(run_job, tmp_path):
    path = write_clip(
        tmp_path / "tagged.mp4",
        video=None,
        options={"movflags": "use_metadata_tags"},
        prepare=lambda container: container.metadata.update(AIGC='{"Label":"1"}'),
    )
    outcome = run_job(BatchJob(path, tmp_path / "tagged.mp4.json"))
    declaration = Analysis.load(tmp_path / "tagged.mp4.json").notes[0]
    assert "AIGC tag declares" in declaration and declaration in outcome.summary_row["remarks"]


def test_batch_task_recomputes_for_other_weights(run_job, job, tmp_path):
    shipped = Checkpoint.load()
    replace(shipped, steps={part: steps + 1 for part, steps in shipped.steps.items()}).save(tmp_path / "other")
    assert not resuming.load_batch_task(tmp_path / "other", "cpu")(job, lambda *_: None).reused
    assert not run_job(job).reused


def test_batch_task_and_the_app_give_the_same_result(job, tmp_path):
    store = Store(tmp_path / "project")
    load_analysis(store)(clip := store.add_clip("ann", job.clip_path), lambda *_: None)
    assert store.load_analysis(clip).to_dict() == json.loads(job.result_path.read_text())


def test_collect_clips_gives_distinct_names_on_any_file_system(tmp_path):
    names = ["a/caf\u00e9.wav", "b/cafe\u0301.wav", "c/CAF\u00c9.wav", "d/caf\u00e9.wav"]
    clips = [tmp_path / name for name in names]
    result_names = collect_clips([*clips, clips[0]])[0]
    assert list(result_names) == clips and result_names[clips[0]] == "caf\u00e9.wav.json"
    assert len({re.fullmatch(r".*\.wav(-\w{8})\.json", result_names[clip])[1] for clip in clips[1:]}) == 3


def test_collect_clips_keeps_result_names_within_255_bytes(tmp_path):
    long_name = "\u00e9" * 124 + ".wav"
    clips = [tmp_path / "a" / long_name, tmp_path / "b" / long_name, tmp_path / f"x{long_name}"]
    result_names = set(collect_clips(clips)[0].values())
    assert len(result_names) == 3 and all(len(name.encode()) <= 255 for name in result_names)


def test_build_outcome_states_unexamined_tracks_and_the_miss_rate():
    tracks = {
        "audio": TrackReport("no_signs_found", "", 4.0, 0.5, {"missed": 0.93, "false_alarms": 0.01}, "telephone audio"),
        "visual": TrackReport("inconclusive", "No face was found.", 0.0, 0.5, {"missed": 0.2}, ""),
    }
    notes = ["Only the default stream was examined.", "A plain cut is not detected."]
    analysis = Analysis(Media("a.mp4", "", 10.0), "no_signs_found", [], [], {}, tracks, notes=notes)
    assert resuming.build_outcome(analysis).message == (
        "no signs found. Audio: no signs found in the 4.0 s of 10.0 s that were examined; "
        "93% of partly faked test clips were missed. Video: not examined (No face was found). "
        "Only the default stream was examined."
    )


def test_analyze_accounts_for_every_file_of_a_directory_that_is_also_the_output(tmp_path, monkeypatch, capsys, run_job):
    monkeypatch.setattr(batch, "_run_job", lambda _, job: run_job(job))
    monkeypatch.chdir(tmp_path)
    write_speech(tmp_path / "voice.wav").rename("=voice.dat.unknown")
    write_speech(tmp_path / "labelled.wav", start=2)
    write_labels(LabelSet([Segment(0.1, 0.4)]), "labelled.wav.json")
    labels = Path("labelled.wav.json").read_bytes()
    for counts in ("1 analysed, 0 reused, 1 failed, 1 skipped.", "0 analysed, 1 reused, 1 failed, 1 skipped."):
        assert main(["analyze", ".", "--out", ".", "--workers=1"]) == 1
        skipped_line, error_line, counts_line = capsys.readouterr().err.splitlines()
        assert (skipped_line, counts_line) == ("labelled.wav.json: skipped: a text file.", counts)
        assert "labelled.wav.json was not written by deepfake-loc" in error_line
    assert Path("labelled.wav.json").read_bytes() == labels
    (summary_path,) = tmp_path.glob("*.csv")
    with summary_path.open(encoding="utf-8-sig", newline="") as file:
        verdicts = {row["file"]: row["verdict"] for row in csv.DictReader(file)}
    assert verdicts == {
        "'=voice.dat.unknown": Analysis.load("=voice.dat.unknown.json").verdict,
        "labelled.wav": "failed",
        "labelled.wav.json": "skipped",
    }


def test_analyze_fails_only_the_clip_that_crashes_or_hangs(tmp_path, injected_faults, capsys):
    for name in ("crash.wav", "hang.wav", "last.wav", "next.wav"):
        write_speech(tmp_path / "in" / name)
    before = set(psutil.Process().children())
    assert main(["analyze", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--workers=2", "--patience=4"]) == 1
    errors = capsys.readouterr().err
    assert re.search("crash.wav: .*crashed", errors) and re.search("hang.wav: .*no progress", errors)
    assert "2 analysed, 0 reused, 2 failed" in errors
    assert sorted(path.name for path in (tmp_path / "out").glob("*.json")) == ["last.wav.json", "next.wav.json"]
    assert not [child for child in set(psutil.Process().children()) - before if "spawn_main" in str(child.cmdline())]


def test_analyze_stops_with_one_message_if_the_weights_cannot_be_loaded(tmp_path, capsys):
    options = ["--out", str(tmp_path), "--weights", str(tmp_path / "absent"), "--workers=1"]
    assert main(["analyze", "a.wav", "b.wav", *options]) == 1
    assert capsys.readouterr().err == f"deepfake-loc: There are no weights at {tmp_path / 'absent'}.\n"


def test_run_local_batch_limits_the_pending_jobs(tmp_path, monkeypatch):
    started_jobs = []
    monkeypatch.setattr(batch, "_MAX_PENDING_JOBS", 3)
    monkeypatch.setattr(batch, "_run_job", lambda _, job: started_jobs.append(job) or Outcome(job.clip_path.name))
    jobs = [BatchJob(tmp_path / str(number), tmp_path) for number in range(20)]
    for count, (job, outcome) in enumerate(batch.run_local_batch(jobs, BatchSettings(), worker_count=2)):
        assert outcome.message == job.clip_path.name and len(started_jobs) <= count + 3
    assert count == 19


def test_cluster_batch_finishes_after_a_worker_is_killed(tmp_path, injected_faults, run_job):
    """The scheduler and both workers are started as on any cluster, and in another directory than the command."""
    clips = [
        write_speech(tmp_path / "in" / f"{name}.wav", start) for start, name in enumerate(["a", "b", "hang", "x", "y"])
    ]
    (tmp_path / "in/bad.wav").write_text("Not a clip.")
    assert not run_job(BatchJob(clips[0], tmp_path / "out/a.wav.json")).reused
    with ExitStack() as exit_stack:

        def start_process(*command, **popen_options):
            process = exit_stack.enter_context(subprocess.Popen([sys.executable, "-m", *command], **popen_options))
            exit_stack.callback(kill_process_tree, process.pid)
            return process

        local, file = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"], tmp_path / "scheduler"
        start_process("dask", "scheduler", *local, "--port=0", f"--scheduler-file={file}")
        address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]
        nodes = [start_process("dask", "worker", address, *local, "--nthreads=1") for _ in range(2)]
        analyze = ["deepfake_loc", "analyze", "in", "--out=out", f"--scheduler={address}"]
        command = start_process(*analyze, cwd=tmp_path, stderr=subprocess.PIPE, text=True)

        wait_until((pid_file := tmp_path / "in/hang.wav.pid").exists)
        ancestor_pids = [parent.pid for parent in psutil.Process(int(pid_file.read_text())).parents()]
        busy, survivor = sorted(nodes, key=lambda node: node.pid not in ancestor_pids)
        kill_process_tree(busy.pid)

        errors = command.communicate(timeout=180)[1]
        assert command.returncode == 1 and "in/bad.wav: bad.wav is not an audio" in errors
        assert "4 analysed, 1 reused, 1 failed" in errors
        (dask_worker,) = [
            child for child in psutil.Process(survivor.pid).children() if "spawn_main" in str(child.cmdline())
        ]
        wait_until(lambda: not dask_worker.children())
    assert all(run_job(BatchJob(clip, tmp_path / f"out/{clip.name}.json")).reused for clip in clips)


def kill_process_tree(pid):
    if psutil.pid_exists(pid):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_analyze_names_the_cluster_extra_if_dask_is_missing(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["analyze", "a.wav", "--out", str(tmp_path), "--scheduler", "unused"]) == 1
    assert "deepfake-loc[cluster]" in capsys.readouterr().err
