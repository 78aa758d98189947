"""Assignments, agreement, outcomes, users, and the import and export of a project's labels."""

import io
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from deepfake_loc.annotation.agreement import AgreementCounts
from deepfake_loc.annotation.exchange import ImportCounts, collect_final_labels, import_labels
from deepfake_loc.annotation.proposals import select_proposals
from deepfake_loc.annotation.team import Team
from deepfake_loc.cli import main
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.labels import LabelSet
from deepfake_loc.store import DECISION, Store, User
from deepfake_loc.timeline import Analysis, Media, Segment
from tests.store.helpers import add_text_clip

FIRST, SECOND, THIRD = NAMES = ["annotator-1", "annotator-2", "annotator-3"]
FAKE = Segment(1, 2, id="a", origin="human")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "project")


@pytest.fixture
def team(store):
    return Team(store)


def add_audio_clip(store, name, content=None):
    """Add a clip that the project knows as 4 s of audio."""
    clip = add_text_clip(store, name, content=content)
    store.save_result(clip, "preview", {"duration": 4, "has_audio": True, "has_video": False})
    return clip


def save_review(store, clip, author, review):
    """Save `review`: a status, or the only segment of a clip that has fakes."""
    segments, status = ([], review) if isinstance(review, str) else ([review], "has_fakes")
    Team(store).save_review(clip.id, author, store.edits.read(clip.id, author).revision, segments, status, "")


def get_listed_outcome(team):
    (row,) = team.list_queue()
    return row["outcome"]


def make_labels(clip_name, *segments, sha256=""):
    return LabelSet(list(segments), Media(clip_name, sha256, 0))


@pytest.mark.parametrize(
    ("first_review", "second_review", "expected"),
    [
        (FAKE, replace(FAKE, end=2.2), "final"),
        ("no_fake", "no_fake", "final"),
        (replace(FAKE, end=1), replace(FAKE, start=1.02, end=1.02), "final"),
        (FAKE, replace(FAKE, start=1.8, end=3), "disputed"),
        (FAKE, replace(FAKE, track="visual"), "disputed"),
        (FAKE, replace(FAKE, track="both"), "disputed"),
        (FAKE, "no_fake", "disputed"),
        ("unsure", "no_fake", "disputed"),
        ("unsure", "unsure", "unsure"),
    ],
)
def test_outcome_is_final_only_on_agreement_or_decision(store, team, first_review, second_review, expected):
    clip = add_audio_clip(store, "a.wav")
    team.assign_clips([clip.id], [FIRST, SECOND], 2)
    save_review(store, clip, FIRST, first_review)
    assert get_listed_outcome(team) == "waiting"
    save_review(store, clip, SECOND, second_review)
    assert get_listed_outcome(team) == expected
    decided_segment = replace(FAKE, end=3.5)
    save_review(store, clip, DECISION, decided_segment)
    assert (get_listed_outcome(team), collect_final_labels(store)[0][clip].segments) == ("final", [decided_segment])


def test_outcome_follows_iou_and_assignments(store, team):
    clip = add_audio_clip(store, "a.wav")
    team.assign_clips([clip.id], NAMES, 3)
    save_review(store, clip, FIRST, FAKE)
    save_review(store, clip, SECOND, replace(FAKE, end=2.5))
    team.unassign([clip.id], [THIRD])
    assert get_listed_outcome(team) == "final"
    team.update_settings(iou=0.9)
    assert get_listed_outcome(team) == "disputed"


@pytest.mark.parametrize(("annotator_count", "overlap"), [(3, 2), (4, 2), (5, 3), (4, 1)])
def test_assign_is_balanced_covers_every_pair_and_is_idempotent(store, team, annotator_count, overlap):
    with store.transaction():
        clip_ids = [add_text_clip(store, f"{index}.wav").id for index in range(60)]
    names = [f"annotator-{index}" for index in range(annotator_count)]
    for _ in range(2):
        team.assign_clips(clip_ids, names, overlap)
    groups = [set(row["assigned"]) for row in team.list_queue()]
    loads = Counter(name for group in groups for name in group).values()
    assert {len(group) for group in groups} == {overlap} and max(loads) - min(loads) <= 2
    assert overlap == 1 or all(any(set(pair) <= group for group in groups) for pair in product(names, names))


def test_compute_agreement_matches_hand_computed_values(store, team):
    first_clip, second_clip = add_audio_clip(store, "a.wav"), add_audio_clip(store, "b.wav")
    save_review(store, first_clip, FIRST, FAKE)
    save_review(store, first_clip, SECOND, replace(FAKE, end=3))
    save_review(store, second_clip, FIRST, FAKE)
    save_review(store, second_clip, SECOND, "no_fake")
    # Of 200 frames each calls 50 fake, and they differ on 50: (0.75 - 0.625) / (1 - 0.625).
    counts = team.compute_agreement()[FIRST, SECOND]
    assert (counts.clip_count, counts.f1, counts.kappa) == (2, pytest.approx(2 / 3), pytest.approx(1 / 3))
    assert AgreementCounts(0.5).add_clip([FAKE, FAKE], [FAKE]).f1 == pytest.approx(2 / 3)


def test_read_dataset_reads_final_clips_of_project(store):
    reviews = [("a.wav", FAKE), ("a.wav", "no_fake"), ("b.wav", "unsure"), ("c.wav", "not_reviewed")]
    for index, (name, review) in enumerate(reviews):
        save_review(store, add_audio_clip(store, name, f"content {index}"), FIRST, review)
    assert collect_final_labels(store)[1] == {"unsure": 1, "not_reviewed": 1}
    dataset = read_dataset(store.directory)
    expected = [("content 0", [(1, 2)]), ("content 1", [])]
    assert [(clip.path.read_text(), clip.spans) for clip in dataset.clips] == expected
    assert dataset.unlabelled_count == 2


def test_collect_final_labels_keeps_disambiguated_names_within_255_bytes(store):
    for content in "ab":
        save_review(store, add_audio_clip(store, "é" * 125 + ".wav", content), FIRST, FAKE)
    names = {labels.name for labels in collect_final_labels(store)[0].values()}
    assert len(names) == 2 and all(len(f"{name}.TextGrid".encode()) <= 255 for name in names)
    assert import_labels(store, [make_labels(name, FAKE) for name in names], SECOND).clips == 2


def test_import_labels_matches_clips_and_keeps_existing_work(store):
    clips = [add_audio_clip(store, name) for name in ("day1/a.wav", "day2/a.wav", "day1/b.wav", "c.wav")]
    save_review(store, clips[3], FIRST, "no_fake")
    label_sets = [
        make_labels("day1/a.wav", FAKE, sha256=clips[1].sha256),
        make_labels("b", FAKE, FAKE),
        make_labels("c.wav", FAKE),
    ]
    counts = import_labels(store, [*label_sets, make_labels("day3/a.wav", FAKE)], FIRST)
    assert counts == ImportCounts(clips=2, kept=1, unknown=1, unreviewed=2)
    edits = [store.edits.read(clip.id, FIRST) for clip in clips]
    assert [edit.segments and len({segment.id for segment in edit.segments}) for edit in edits] == [None, 1, 2, []]
    assert list(collect_final_labels(store)[0]) == clips[3:]
    import_labels(store, label_sets, FIRST, reviewed=True, overwrite=True)
    assert [labels.status for labels in collect_final_labels(store)[0].values()] == ["has_fakes"] * 3


@pytest.mark.parametrize(
    ("invalid_labels", "message"),
    [
        (make_labels("a.wav", FAKE), "any of 2 clips"),
        (make_labels("day1/a.wav", replace(FAKE, end=9)), "ends at 9 s"),
        (make_labels("day1/a.wav", replace(FAKE, track="visual")), "has no video"),
        (make_labels("b.wav"), "several sets"),
    ],
)
def test_import_labels_changes_nothing_if_one_entry_is_invalid(store, invalid_labels, message):
    clips = [add_audio_clip(store, name) for name in ("day1/a.wav", "day2/a.wav", "b.wav")]
    with pytest.raises(InputError, match=message):
        import_labels(store, [make_labels("b.wav", FAKE), invalid_labels], FIRST)
    assert [store.edits.read(clip.id, FIRST).revision for clip in clips] == [0, 0, 0]


def test_import_labels_narrows_both_tracks_to_the_only_one(store):
    clip = add_audio_clip(store, "a.wav")
    import_labels(store, [make_labels("a.wav", replace(FAKE, track="both"))], FIRST)
    assert store.edits.read(clip.id, FIRST).segments[0].track == "audio"


def test_import_labels_matches_decomposed_unicode_name(store):
    add_audio_clip(store, "cafe\u0301.wav")
    assert import_labels(store, [make_labels("caf\u00e9.wav", FAKE)], FIRST).clips == 1


def test_select_proposals_drops_weak_and_overlapping_ones():
    best, overlapping, separate = Segment(2, 3, 0.4), Segment(2.5, 3, 0.3), Segment(0, 1, 0.2)
    analysis = Analysis(Media("", "", 4), "no_signs_found", [], [best, overlapping, separate, Segment(1, 2, 0.1)], {})
    assert select_proposals(analysis, 0.2) == [separate, best]


def test_users_command_stores_no_secret_and_logs_out_on_new_password(store, monkeypatch, capsys):
    def run_users(*arguments, password=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{password}\n"))
        return main(["users", *arguments, "--project", str(store.directory)])

    assert (run_users("add", FIRST, password="short"), run_users("add", DECISION, password="long enough")) == (1, 1)
    assert run_users("add", FIRST, "--lead", password="correct horse") == 0
    assert capsys.readouterr().out == f"{FIRST}\tlead\n"
    token = store.users.log_in(FIRST, "correct horse")
    assert store.users.find_by_token(token) == User(FIRST, lead=True)
    database_bytes = b"".join(path.read_bytes() for path in store.directory.glob("project.*"))
    assert b"correct horse" not in database_bytes and token.encode() not in database_bytes
    run_users("add", FIRST, password="battery staple")
    assert store.users.find_by_token(token) is store.users.log_in(FIRST, "correct horse") is None
    assert (run_users("remove", FIRST), run_users("remove", FIRST)) == (0, 1)


def test_users_remove_stops_clips_waiting_for_that_user(store, team):
    clip = add_audio_clip(store, "a.wav")
    store.users.add(SECOND, "correct horse")
    team.assign_clips([clip.id], [FIRST, SECOND], 2)
    save_review(store, clip, FIRST, FAKE)
    assert main(["users", "remove", SECOND, "--project", str(store.directory)]) == 0
    assert get_listed_outcome(team) == "final"
