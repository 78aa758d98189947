"""Another model's per-frame scores: the forms in which they are saved, their metrics, and the exported tables."""

import csv
import io
import json
import pickle
import zipfile
from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax
from scipy.stats import mannwhitneyu

from deepfake_loc import InputError
from deepfake_loc.cli import main
from deepfake_loc.evaluation.predictions import read_predictions
from deepfake_loc.evaluation.score_files import ScoreFormat, read_numpy_file
from deepfake_loc.evaluation.study import Study
from deepfake_loc.evaluation.tables import format_metrics_csv, format_metrics_latex

DURATION_SECONDS = 4
TRUE_SPANS = {"a.wav": [[1, 2]], "b.wav": [[0.4, 0.8], [3, 4]], "c.wav": [], "d.wav": []}
STATED = ["--score-rate=50", "--score-classes=fake"]


def draw_logits(rate=50, gain=1.0):
    """Return noisy fake logits by clip name, which are higher in TRUE_SPANS."""
    rng = np.random.default_rng(0)
    times = (np.arange(round(DURATION_SECONDS * rate)) + 0.5) / rate
    return {
        name: gain
        * (rng.normal(-2.5, 1, len(times)) + 4 * sum((start < times) & (times < end) for start, end in spans))
        for name, spans in TRUE_SPANS.items()
    }


LOGITS = draw_logits()


@pytest.fixture
def run_evaluate(tmp_path, capsys, monkeypatch):
    """Run `evaluate` on TRUE_SPANS in `tmp_path`, and return its JSON, its other output, or its error."""
    monkeypatch.chdir(tmp_path)
    entries = [{"file": name, "fake_segments": spans, "duration": 4} for name, spans in TRUE_SPANS.items()]
    (tmp_path / "labels.json").write_text(json.dumps(entries))

    def run(path, *options, output="--json"):
        status = main(["evaluate", "labels.json", "--bootstrap=0", f"--predictions={path}", output, *options])
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if output == "--json" else out

    return run


def transform_logits(transform):
    return {name: transform(logits) for name, logits in LOGITS.items()}


def save_archive(directory, arrays, **metadata):
    np.savez(directory / "scores.npz", **arrays, **metadata)
    return "scores.npz"


def save_json(directory, document):
    (directory / "scores.json").write_text(json.dumps(document, default=np.ndarray.tolist), "utf-8-sig")
    return "scores.json"


def save_each_clip(directory, suffix, save):
    (directory / "scores/test").mkdir(parents=True)
    (directory / "scores/config.json").write_text('{"epochs": 3}')
    for name, logits in LOGITS.items():
        save(directory / "scores/test" / (name.removesuffix(".wav") + suffix), logits)
    return "scores"


def save_zipped_directory(directory):
    save_each_clip(directory, ".npy", np.save)
    with zipfile.ZipFile(directory / "scores.zip", "w") as archive:
        archive.writestr("__MACOSX/scores/._a.npy", "resource fork")
        for path in (directory / "scores").rglob("*"):
            archive.write(path, path.relative_to(directory))
    return "scores.zip"


def stack_real_and_fake(logits):
    return np.stack([3 - logits / 2, 3 + logits / 2], -1)


@pytest.mark.parametrize(
    ("save", "options"),
    [
        (lambda path: save_archive(path, transform_logits(expit), rate=50, classes="fake"), []),
        (lambda path: save_archive(path, transform_logits(lambda x: -x), fps=[50.0]), ["--score-classes=bonafide"]),
        (lambda path: save_archive(path, transform_logits(lambda x: expit(-x)[:, None]), classes=b"real"), STATED[:1]),
        (lambda path: save_archive(path, transform_logits(log_expit)), [*STATED, "--score-scale=log-probability"]),
        (
            lambda path: save_archive(path, transform_logits(stack_real_and_fake), classes=["bona fide", "spoof"]),
            STATED[:1],
        ),
        (
            lambda path: save_archive(path, transform_logits(lambda x: log_softmax(stack_real_and_fake(x), 1)[None])),
            ["--score-rate=50", "--score-classes=real,fake"],
        ),
        (
            lambda path: save_archive(path, transform_logits(lambda x: np.stack([expit(x), expit(-x)]))),
            ["--score-rate=50", "--score-classes=fake,real"],
        ),
        (
            lambda path: save_archive(
                path, {"scores": np.pad([*LOGITS.values()], ((0, 0), (0, 99)))}, names=[*LOGITS], lengths=[200] * 4
            ),
            STATED,
        ),
        (lambda path: save_each_clip(path, ".npy", lambda file, x: np.save(file, x.astype(">f4"))), STATED),
        (lambda path: save_each_clip(path, ".wav.npz", np.savez), STATED),
        (
            lambda path: save_each_clip(path, ".npz", lambda file, x: np.savez(file, spoof_logits=x, y=x > 0, fps=50)),
            [],
        ),
        (lambda path: save_each_clip(path, ".json", lambda file, x: file.write_text(str(x.tolist()))), STATED),
        (save_zipped_directory, STATED),
        (lambda path: save_json(path, LOGITS), STATED),
        (lambda path: save_json(path, transform_logits(lambda x: x.astype(str))), STATED),
        (lambda path: save_json(path, {"model": "x", "frame_rate": 50, "p_fake": transform_logits(expit)}), []),
        (lambda path: save_json(path, transform_logits(lambda x: {"rate": 50, "score": 1, "real_scores": -x})), []),
        (lambda path: save_json(path, [{"file": name, "logits": x} for name, x in LOGITS.items()]), STATED),
    ],
)
def test_each_saved_form_gives_the_metrics_of_plain_logits(run_evaluate, tmp_path, save, options):
    np.savez(tmp_path / "plain.npz", **LOGITS)
    expected = run_evaluate("plain.npz", *STATED)
    metrics = run_evaluate(save(tmp_path), *options)
    assert 0.9 < expected["frame"]["auc"] < 1 and expected["ar"]["100"] > 0
    for key in "ap", "ar", "frame", "frame_eer", "clip", "counts":
        assert metrics[key] == pytest.approx(expected[key])


@pytest.mark.parametrize("rate", ["6.25", "25", "30", "50", "100"])
@pytest.mark.parametrize("gain", [1, 8])
def test_frame_metrics_equal_an_independent_computation(run_evaluate, tmp_path, rate, gain):
    """At a gain of 8 and this offset, most probabilities round to 1 in float32."""
    offset = 0 if gain == 1 else 36
    logits = {name: np.float32(x + offset) for name, x in draw_logits(float(rate), gain).items()}
    metrics = run_evaluate(save_archive(tmp_path, logits), f"--score-rate={rate}", STATED[1], "--score-scale=logit")
    step = Fraction(rate) / 50
    scores = np.array([[x[floor(i * step) : ceil((i + 1) * step)].max() for i in range(200)] for x in logits.values()])
    is_fake = np.array(
        [[any(a <= (i + 0.5) / 50 < b for a, b in spans) for i in range(200)] for spans in TRUE_SPANS.values()]
    )
    fake, genuine = scores[is_fake], scores[~is_fake]
    assert metrics["frame"]["auc"] == pytest.approx(mannwhitneyu(fake, genuine).statistic / fake.size / genuine.size)
    assert metrics["frame"]["fnr"] == pytest.approx((fake < 0).mean())
    assert metrics["frame"]["fpr"] == pytest.approx((genuine >= 0).mean())
    error_rates = np.array([[(fake < cut).mean(), (genuine >= cut).mean()] for cut in np.unique(scores)])
    assert error_rates.min(1).max() - 1e-9 <= metrics["frame_eer"]["20"] <= error_rates.max(1).min() + 1e-9


def test_spans_are_runs_at_the_threshold_with_their_iou(run_evaluate, tmp_path):
    scores = {name: np.zeros(8, np.float32) for name in TRUE_SPANS}
    scores["a.wav"][2:5], scores["c.wav"][0], scores["b.wav"][6:] = [0.7, 0.8, 0.9], 0.95, [0.6, np.nan]
    options = save_archive(tmp_path, scores, rate=2, classes="fake"), "--threshold=0.7"
    rows = list(csv.reader(run_evaluate(*options, output="--spans").splitlines()))
    assert [row[1:] for row in rows[1:]] == [
        ["a.wav", "finding", "1.0", "2.5", "0.8", "0.6667"],
        ["a.wav", "truth", "1.0", "2.0", "", "0.6667"],
        ["b.wav", "truth", "0.4", "0.8", "", "0.0"],
        ["b.wav", "truth", "3.0", "4.0", "", "0.0"],
        ["c.wav", "finding", "0.0", "0.5", "0.95", "0.0"],
    ]
    metrics = run_evaluate(*options, "--submission=entry.zip")
    assert (metrics["ap"]["0.65"], metrics["ap"]["0.7"]) == (pytest.approx(1 / 2 * 1 / 3), 0)
    assert metrics["clip"] == {"auc": 0.5, "eer": 0.5, "false_alarms": 0.5, "missed": 0.5}
    assert read_predictions(tmp_path / "entry.zip")["a.wav"].proposals == pytest.approx(np.array([[0.8, 1, 2.5]]))


@pytest.mark.parametrize("frame_count", [198, 199, 201, 202])
def test_scores_that_are_off_by_a_frame_or_two_cover_the_clip_exactly(run_evaluate, tmp_path, frame_count):
    times = (np.arange(frame_count) + 0.5) / 50
    scores = {
        name: sum(((a < times) & (times.clip(max=3.99) < b) for a, b in spans), np.zeros(frame_count))
        for name, spans in TRUE_SPANS.items()
    }
    metrics = run_evaluate(save_archive(tmp_path, scores), *STATED)
    assert (metrics["frame"]["f1"], metrics["ap"]["0.95"], len(metrics["notes"])) == (1, 1, 1)


def test_one_truncated_or_empty_clip_is_named_in_a_note(run_evaluate, tmp_path):
    metrics = run_evaluate(save_archive(tmp_path, LOGITS | {"b.wav": LOGITS["b.wav"][:100], "c.wav": []}), *STATED)
    assert metrics["notes"][-1].endswith(": b.wav, c.wav.")
    assert metrics["worst"][0]["name"] == "b.wav" and metrics["worst"][0]["missed_seconds"] >= 1


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (transform_logits(expit), STATED[1:], "does not state their frames per second"),
        (transform_logits(expit), STATED[:1], "--score-classes fake or real"),
        (transform_logits(stack_real_and_fake), STATED[:1], "real,fake or fake,real"),
        (transform_logits(stack_real_and_fake), STATED, 'the classes "fake" name 1'),
        (transform_logits(lambda x: 100 * expit(x)), STATED, "--score-scale"),
        (transform_logits(log_expit), STATED, "--score-scale"),
        (LOGITS, [*STATED, "--score-scale=probability"], "is not a probability"),
        (LOGITS, ["--score-rate=25", STATED[1]], "which would be 50 per second"),
        (LOGITS, ["--score-rate=0", STATED[1]], "not a possible rate"),
        (LOGITS, [STATED[0], "--score-classes=0,1"], "--score-classes: the classes must be"),
        (LOGITS | {"rate": 25}, STATED, "gives rate as 25.0, which contradicts 50.0"),
        ({"a.wav": np.zeros((200, 3))}, STATED, "not (200, 3)"),
        ({"a.wav": ["low", "high"]}, STATED, "must be numbers"),
        ({"scores": np.zeros((3, 200)), "names": ["a", "b"]}, STATED, "there are 2 clip names"),
    ],
)
def test_ambiguous_or_invalid_scores_are_refused_with_the_cause(run_evaluate, tmp_path, arrays, options, message):
    assert message in run_evaluate(save_archive(tmp_path, arrays), *options)


def test_pickled_objects_are_refused_without_being_loaded(run_evaluate, tmp_path):
    class DirectoryMaker:
        def __reduce__(self):
            return (tmp_path / "loaded").mkdir, ()

    np.save("object.npy", {"a.wav": DirectoryMaker()})
    np.savez("object.npz", scores={"a.wav": DirectoryMaker()})
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(DirectoryMaker()))
    for name, message in ("object.npy", "pickled"), ("object.npz", "pickled"), ("pickle.npy", "not a NumPy file"):
        assert message in run_evaluate(name, *STATED)
    assert not (tmp_path / "loaded").exists()


def test_damaged_and_oversized_files_raise_only_input_errors(tmp_path):
    rng = np.random.default_rng(0)
    np.savez_compressed(tmp_path / "a.npz", scores=LOGITS["a.wav"], rate=50)
    np.save(tmp_path / "a.npy", LOGITS["a.wav"][:4])
    with pytest.raises(InputError, match="larger than the limit"):
        read_numpy_file(tmp_path / "a.npz", "a", max_bytes=1000)
    for path in tmp_path / "a.npz", tmp_path / "a.npy":
        original, refusal_count = path.read_bytes(), 0
        for _ in range(150):
            content = bytearray(original)
            content[rng.integers(len(content))] = rng.integers(256)
            path.write_bytes(content[: rng.choice([len(content), rng.integers(len(content))])])
            try:
                read_predictions(path, score_format=ScoreFormat(50, ("fake",), "logit"))
            except InputError:
                refusal_count += 1
        assert refusal_count > 75


def test_csv_and_latex_hold_the_json_metrics_and_keep_names_as_text(run_evaluate, tmp_path):
    path = save_archive(tmp_path, LOGITS, rate=50, classes="fake")
    percent = 100 * run_evaluate(path)["frame"]["f1"]
    rows = {row["metric"]: row for row in csv.DictReader(io.StringIO(run_evaluate(path, output="--csv")))}
    assert (rows["Frame F1"]["system"], float(rows["Frame F1"]["percent"])) == (path, round(percent, 4))
    latex = run_evaluate(path, output="--latex")
    columns = zip(*(line.split(" & ") for line in latex.splitlines() if " & " in line), strict=True)
    assert ("Frame", "F1", f"{percent:.2f}") in columns

    names = ["=SUM(A1)", "[a]_b & 5% \\input{x}\n#--"]
    summaries = Study.read("labels.json", dict.fromkeys(names, path)).outcomes()
    rows = list(csv.DictReader(io.StringIO(format_metrics_csv(summaries))))
    assert {row["system"] for row in rows} == {"'=SUM(A1)", names[1]}
    assert float(rows[0]["low"]) <= float(rows[0]["percent"]) <= float(rows[0]["high"])
    lines = [line for line in format_metrics_latex(summaries).splitlines() if not line.startswith("% ")]
    assert len(lines) == 9
    assert lines[6].startswith(r"{[}a{]}\_b \& 5\% \textbackslash{}input\{x\} \#-{}-{} & ")
