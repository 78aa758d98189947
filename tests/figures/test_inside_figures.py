"""The figures hold the numbers that they are given, in Plotly and as SVG."""

import base64
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from scipy.special import ndtr

from deepfake_loc import InputError, Segment
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.scoring import Scorer
from deepfake_loc.figures.inside import branches, directions, systems, tracer
from deepfake_loc.figures.map_stages import map_stages
from deepfake_loc.figures.scores import det, precision_recall
from deepfake_loc.figures.svg import render_svg, write_svg
from deepfake_loc.timeline import segments_to_rows
from tests.figures.synthetic_inside import build_synthetic_inside

FAKE = Segment(4.04, 5.0, track="visual")
SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.parametrize(("duration", "start", "end"), [(8, 0, None), (300, 0, None), (300, 3.5, 4.2)])
def test_map_stages_peaks_on_the_fake_and_hovers_the_four_factors(duration, start, end):
    figure = map_stages(build_synthetic_inside(duration, [FAKE]), truth=[FAKE], start=start, end=end)
    before, after, target = figure.select_traces({"type": "heatmap"})
    for heatmap in before, after, target:
        cell = np.unravel_index(np.nanargmax(heatmap.z), heatmap.z.shape)
        assert heatmap.z.shape[1] <= 256 and heatmap.y0 + cell[0] * heatmap.dy == pytest.approx(0.96)
        assert abs(heatmap.x0 + cell[1] * heatmap.dx - FAKE.start) <= heatmap.dx / 2
        assert heatmap.customdata[cell] == pytest.approx([4.04, 1, 0.9, 0.8, 0.7, 0.504, 1], abs=1e-3)
    np.testing.assert_allclose(after.customdata[..., 1:5].prod(-1), after.z, atol=1e-3)
    np.testing.assert_allclose(before.customdata[..., 1], before.z)


def test_map_stages_shows_a_target_only_with_ground_truth():
    inside = build_synthetic_inside(8, [FAKE])
    assert len(map_stages(inside).data) == 2
    assert np.nanmax(map_stages(inside, truth=[]).data[2].z) == 0
    with pytest.raises(InputError, match=r"within the clip's 8\.00 s"):
        map_stages(inside, start=9)


def test_curve_figures_shade_only_their_own_track_s_truth():
    inside = build_synthetic_inside(8, [FAKE])
    figure = directions(inside, truth=[FAKE])
    assert figure.data[0].customdata[0] == pytest.approx([0.504, 4.04, 5], abs=1e-3)
    starts = {trace.name: trace for trace in figure.select_traces({"xaxis": "x2"})}
    assert starts["fused"].x[np.argmax(starts["fused"].y)] == pytest.approx(4.06)
    assert [max(starts[direction].y) for direction in ("forward", "backward")] == pytest.approx([0.99, 0.9 / 1.1])
    assert [(shape.x0, shape.x1) for shape in figure.layout.shapes] == [(4.04, 5)] * 5
    assert "Audio-visual distance" in [annotation.text for annotation in branches(inside).layout.annotations]
    figure = tracer(inside, [FAKE])
    assert not figure.layout.shapes and "scale 3" in [trace.name for trace in figure.data]
    assert [trace.x[0] for trace in figure.data[-3:]] == pytest.approx([3.94, 4.04, 4.04])


def test_precision_recall_and_det_agree_with_the_metrics(tmp_path):
    rng = np.random.default_rng(0)
    clips = [LabelledClip(tmp_path, str(n), [FAKE] * (n % 2), duration=8) for n in range(200)]
    rows = [[rng.random() + n % 2 / 3, *rng.normal([4.04, 5], 0.15)] for n in range(200)]
    scorer = Scorer(clips, [Prediction(np.array([row])) for row in rows])
    metrics = scorer.compute_metrics()
    for trace, iou in zip(precision_recall({"a": scorer}).data, ("0.5", "0.75", "0.9"), strict=True):
        assert np.trapezoid(trace.y, trace.x) == pytest.approx(metrics["ap"][iou], abs=2e-3)
    rates = metrics["frame_eer"]["20"], metrics["frame_eer"]["160"], metrics["clip"]["eer"]
    for trace, rate in zip(det({"a": scorer}).select_traces({"name": "a"}), rates, strict=True):
        assert ndtr(np.interp(0, trace.x - trace.y, trace.x)) == pytest.approx(rate, abs=3e-3)
    genuine = {"a": Scorer(clips[:1], [Prediction()])}
    assert b"needs genuine and fake" in render_svg(det(genuine)) and b"Recall" in render_svg(precision_recall(genuine))


def test_write_svg_positions_spans_and_escapes_names(tmp_path):
    name = "<script>a & b</script>"
    write_svg(systems({name + "\0": np.array([[0.9, 2, 3]])}, 10, [FAKE]), tmp_path / "lanes.svg")
    root = ElementTree.parse(tmp_path / "lanes.svg").getroot()
    assert {"Truth", name + " ", "Time (s)", "10"} <= {text.text for text in root.iter(f"{SVG}text")}
    for panel, (_, *times) in zip(root.findall(f"{SVG}svg"), [*segments_to_rows([FAKE]), (0.9, 2, 3)], strict=True):
        lefts = [float(point.split(",")[0]) for point in panel.find(f"{SVG}path").get("d")[1:].split()]
        assert np.array(lefts) / float(panel.get("width")) * 10 == pytest.approx(times, abs=1e-3)


def test_render_svg_draws_the_map_darkest_on_the_fake():
    root = ElementTree.fromstring(render_svg(map_stages(build_synthetic_inside(8, [FAKE]))))
    panel = root.findall(f"{SVG}svg")[1]
    image = panel.find(f"{SVG}image")
    png = base64.b64decode(image.get("href").partition(",")[2])
    pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)
    row, column = np.argwhere(pixels == pixels.min()).mean(0) + 0.5
    x = float(image.get("x")) + column / pixels.shape[1] * float(image.get("width"))
    assert x / float(panel.get("width")) * 8 == pytest.approx(FAKE.start, abs=0.01)
    assert 60.5 - row / pixels.shape[0] * 60 == pytest.approx(24)


def test_precision_recall_draws_no_curve_for_a_system_with_only_clip_scores(tmp_path):
    scorer = Scorer([LabelledClip(tmp_path, "a", [FAKE], duration=8)], [Prediction(localizes=False)])
    assert [len(trace.x) for trace in precision_recall({"a": scorer}).data] == [0, 0, 0]
