"""Analysing a passage, and playing one audio source, on the Check page."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from deepfake_loc.media.audio import read_audio
from deepfake_loc.store import Store
from deepfake_loc.store.sources import SourceStore
from tests.media.speech import FAKED, OTHER_SPEAKER
from tests.media.synthetic import write_clip
from tests.ui.steps import PLAYER, click_button, download_file, open_tab, upload_file, wait_for_result

SOURCE_AUDIO = "document.querySelector('.source-picker audio')"


def test_finding_plays_its_channel_alone_and_its_passage_is_analysed_apart(app, page, tmp_path):
    channels = np.stack([FAKED, OTHER_SPEAKER])
    upload_file(page, write_clip(tmp_path / "call.flac", video=None, audio="flac", layout="stereo", waveform=channels))
    wait_for_result(page)
    store = Store(app.project)
    (clip,) = (clip for clip in store.list_all_clips() if clip.name == "call.flac")
    left_audio = read_audio(SourceStore(clip).get_audio_path("0-0"))[: len(FAKED)]
    assert np.corrcoef(left_audio, FAKED)[0, 1] > 0.95

    picker = page.get_by_label("Audio source")
    expect(picker.locator("option")).to_have_text(["Default audio", "Left channel", "Right channel"])
    click_button(page, "Loop")
    page.locator(".finding", has_text="left channel").click()
    expect(picker).to_have_value("0-0")
    is_in_step = f"Math.abs({SOURCE_AUDIO}.currentTime - {PLAYER}.currentTime) < 0.2"
    page.wait_for_function(f"{PLAYER}.muted && !{SOURCE_AUDIO}.paused && {PLAYER}.currentTime > 1 && {is_in_step}")
    click_button(page, "Play or pause")
    page.wait_for_function(f"{SOURCE_AUDIO}.paused")
    picker.select_option(label="Default audio")
    page.wait_for_function(f"!{PLAYER}.muted && !{SOURCE_AUDIO}.getAttribute('src')")

    whole_result = clip.analysis_path.read_bytes()
    store.edits.save(clip.id, clip.owner, 0, [])
    open_tab(page, "Passage")
    card = page.locator(".passage")
    start_field, end_field = (card.get_by_label(label, exact=True) for label in ("From", "To"))
    (finding,) = json.loads(whole_result)["segments"]
    expected_start = min(finding["start"], (finding["start"] + finding["end"] - 1) / 2)  # a passage lasts 1 s or more
    expect(start_field).to_have_value(re.compile(r"0:0\d\.\d\d"))
    assert float(start_field.input_value().removeprefix("0:")) == pytest.approx(expected_start, abs=0.02)
    start_field.fill("4")
    end_field.fill("2")
    click_button(page, "Analyse passage")
    expect(card.locator(".error")).to_contain_text("must be at least 1 s after its start")
    start_field.fill("0:02")
    end_field.fill("4")
    click_button(page, "Analyse passage")
    expect(card.locator("h3")).to_contain_text("Signs of synthesis found")
    expect(card.locator("h3")).to_contain_text("passage")
    expect(card.locator(".passage-finding")).to_contain_text("left channel")
    expect(page.locator("canvas[aria-label=Passages]")).to_be_visible()
    assert json.loads(download_file(page, "Download result").read_bytes())["passage"] == {"start": 2, "end": 4}
    assert clip.analysis_path.read_bytes() == whole_result
    assert (edit := store.edits.read(clip.id, clip.owner)).revision == 1 and edit.segments == []

    page.reload()
    open_tab(page, "Passage")
    card.get_by_role("button", name="Remove").click()
    expect(card.locator(".passage-result")).to_have_count(0)
