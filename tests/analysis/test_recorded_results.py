"""The shipped weights give the recorded results on the examples.

After changing the weights on purpose, record them again: python -m tests.analysis.test_recorded_results
"""

import json
from pathlib import Path

import pytest

from deepfake_loc import analyze
from deepfake_loc.examples import EXAMPLES
from tests.models.released import assert_summary_matches, summarize_result

RECORDED_PATH = Path(__file__).with_name("recorded-results.json")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.path.name)
def test_analyze_reproduces_the_recorded_result_and_finds_the_true_fakes(example):
    result = analyze(example.path)
    assert result.verdict == ("signs_found" if example.fakes else "no_signs_found")
    assert [finding.track for finding in result.segments] == [fake.track for fake in example.fakes]
    for finding, fake in zip(result.segments, example.fakes, strict=True):
        assert finding.iou(fake) > (0.6 if fake.track == "audio" else 0.7)
        if fake.track != "audio":  # the speaker stands on the right, and the listener on the left
            assert result.faces[finding.face].values[0].min() > 0.4
    assert_summary_matches(result, json.loads(RECORDED_PATH.read_text())[example.path.name])


if __name__ == "__main__":
    summaries = {example.path.name: summarize_result(analyze(example.path)) for example in EXAMPLES}
    RECORDED_PATH.write_text(json.dumps(summaries) + "\n")
