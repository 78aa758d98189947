"""Reading, saving and exporting a person's segments, for the Check and Annotate pages alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from deepfake_loc.annotation.proposals import is_pending_proposal
from deepfake_loc.files import replace_invalid_unicode
from deepfake_loc.labels import LabelSet
from deepfake_loc.media.container import MAX_DURATION_SECONDS
from deepfake_loc.store import DECISION, Clip, Edit
from deepfake_loc.store.edits import Status
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Media, Segment
from deepfake_loc.ui.dependencies import Annotator, AppServices, CurrentAnnotator, OwnClip, ProjectClip, Services
from deepfake_loc.ui.errors import ApiError, SavedRevision, report_conflict
from deepfake_loc.ui.transfers import build_labels_download

_MAX_SEGMENT_COUNT = 20_000
_MAX_NOTE_LENGTH = 10_000
_BLIND_ID_LENGTH = 6

# JSON can hold half of a surrogate pair, as a text box's length limit leaves behind, and UTF-8 cannot.
VALID_UNICODE = BeforeValidator(lambda value: replace_invalid_unicode(value) if isinstance(value, str) else value)


def _validate_segment(segment: Segment) -> Segment:
    """Return `segment` with valid Unicode in its texts, or raise 422 if its times or its score are invalid."""
    if not (0 <= segment.start <= segment.end <= MAX_DURATION_SECONDS and math.isfinite(segment.score or 0)):
        raise HTTPException(422, "A segment must start at 0 or later, and must not end before it starts.")
    return replace(
        segment,
        id=replace_invalid_unicode(segment.id),
        author=replace_invalid_unicode(segment.author),
        note=replace_invalid_unicode(segment.note),
    )


ValidSegment = Annotated[Segment, AfterValidator(_validate_segment)]


class EditRequest(BaseModel):
    revision: int  # on which the edit is based
    segments: Annotated[list[ValidSegment], Field(max_length=_MAX_SEGMENT_COUNT)]
    status: Status = "not_reviewed"
    note: Annotated[str, Field(max_length=_MAX_NOTE_LENGTH), VALID_UNICODE] = ""
    overrule: bool = False  # confirms a decision of "no_fake" against reviews that found fakes
    author: str | None = None  # who made the edit; it is refused if someone else has logged in since


class EditDocument(BaseModel):
    revision: int
    segments: list[Segment] | None  # None until the first save
    status: Status
    note: str
    changed: dict[str, float]  # Unix time of last change, by segment id
    source: Literal["saved", "reviews"] = "saved"  # "reviews": the final labels, from which a decision starts


def format_blind_name(clip_id: str) -> str:
    """Return the name under which a blind annotator sees a clip."""
    return f"Clip {clip_id[:_BLIND_ID_LENGTH]}"


def filter_visible_segments(segments: list[Segment], annotator: Annotator) -> list[Segment]:
    """Return `segments` as `annotator` may see them: if blind, without pending proposals and without scores."""
    if not annotator.blind:
        return segments
    return [replace(segment, score=None) for segment in segments if not is_pending_proposal(segment)]


def build_edit_document(edit: Edit, annotator: Annotator | None = None) -> EditDocument:
    """Return the response for a stored `edit`, with only what `annotator`, if given, may see."""
    segments = edit.segments
    if segments and annotator:
        segments = filter_visible_segments(segments, annotator)
    change_times = {segment.id: edit.changed[segment.id] for segment in segments or ()}
    return EditDocument(
        revision=edit.revision, segments=segments, status=edit.status, note=edit.note, changed=change_times
    )


@dataclass(frozen=True)
class _EditAccess(ABC):
    """A visitor's authorized access to the edit that `author` has on `clip`."""

    services: AppServices
    clip: Clip
    author: str

    def read_stored_edit(self) -> Edit:
        return self.services.store.edits.read(self.clip.id, self.author)

    @abstractmethod
    def read_document(self) -> EditDocument:
        """Return what the editor opens with."""

    @abstractmethod
    def save_edit(self, request: EditRequest) -> int:
        """Save `request` and return the new revision, or raise StaleRevisionError."""

    @abstractmethod
    def collect_export(self) -> tuple[LabelSet, str]:
        """Return the labels to export and the stem of their file name, or raise 409 if there are none."""


class _CorrectionAccess(_EditAccess):
    """The owner's corrections to the findings, on the Check page. They have no status and no note."""

    def read_document(self) -> EditDocument:
        return build_edit_document(self.read_stored_edit())

    def save_edit(self, request: EditRequest) -> int:
        return self.services.store.edits.save(self.clip.id, self.author, request.revision, request.segments)

    def collect_export(self) -> tuple[LabelSet, str]:
        """Return the saved segments or, if nobody has corrected them, the model's findings as not reviewed."""
        store = self.services.store
        segments, media = self.read_stored_edit().segments, store.get_media(self.clip)
        status = "not_reviewed" if segments is None else ""
        if segments is None and (analysis := store.get_results(self.clip).get("analysis")):
            segments = [Segment(**row) for row in analysis["segments"]]
        if segments is None or media is None:  # an empty list would say that the clip has no fakes
            raise HTTPException(409, "This clip has not been analysed or labelled, so there is nothing to export.")
        return LabelSet(_sort_by_start(segments), media, status), f"{self.clip.name}.segments"


@dataclass(frozen=True)
class _ReviewAccess(_EditAccess):
    """An annotator's review on the Annotate page or, if `author` is DECISION, a lead's decision."""

    annotator: Annotator

    def read_document(self) -> EditDocument:
        """Return the stored edit. A decision that has never been saved starts from the clip's final labels, if any."""
        edit = self.read_stored_edit()
        if self.author == DECISION and edit.revision == 0:
            _, final = self.services.team.resolve_labels(self.clip.id)
            if final:
                segments = filter_visible_segments(final.segments, self.annotator)
                return EditDocument(
                    revision=0, segments=segments, status=final.status, note=final.note, changed={}, source="reviews"
                )
        return build_edit_document(edit, self.annotator)

    def save_edit(self, request: EditRequest) -> int:
        if request.author not in (None, self.annotator.name):
            raise HTTPException(401, f"These changes are those of {request.author}, who is logged out.")
        if self.author == DECISION and request.status == "no_fake" and not request.overrule:
            self._check_not_overruling()
        segments = [self._attribute_segment(segment, request.status) for segment in request.segments]
        return self.services.team.save_review(
            self.clip.id, self.author, request.revision, segments, request.status, request.note, self.annotator.name
        )

    def collect_export(self) -> tuple[LabelSet, str]:
        """Return the stored edit, or the final labels if a lead asks for the decision or has no work of their own."""
        edit = self.read_stored_edit()
        segments, status, note, annotator_name = edit.segments, edit.status, edit.note, self.annotator.name
        if self.annotator.lead and (self.author == DECISION or segments is None):
            _, final = self.services.team.resolve_labels(self.clip.id)
            if final:
                segments, status, note, annotator_name = final.segments, final.status, final.note, final.annotator
        if segments is None:
            raise HTTPException(409, "You have not labelled this clip, so there is nothing to export.")
        media = self.services.store.get_media(self.clip) or Media(self.clip.name, self.clip.sha256, 0)
        if self.annotator.blind:
            media = replace(media, name=format_blind_name(self.clip.id), sha256="")
        segments = _sort_by_start(filter_visible_segments(segments, self.annotator))
        return LabelSet(segments, media, status, annotator_name, note), media.name.rpartition("/")[2]

    def _check_not_overruling(self) -> None:
        """Raise 400 if finishing an empty draft as "no_fake" would contradict every review that gives a verdict.

        A draft is empty merely because no review was taken into it, so its emptiness is not a judgement.
        """
        draft = self.read_stored_edit()
        statuses = {review.status for review in self.services.store.edits.read_reviews(self.clip.id).values()}
        is_empty_draft = draft.segments == [] and draft.status == "not_reviewed"
        if is_empty_draft and statuses - {"unsure"} == {"has_fakes"}:
            detail = "The reviews say that this clip has fakes. Take one of them, or confirm that it has none."
            raise ApiError(400, "overrules_reviews", detail)

    def _attribute_segment(self, segment: Segment, status: Status) -> Segment:
        """Return `segment` with this annotator as its author, unless it is a pending proposal or another's work.

        The status "has_fakes" accepts every proposal. Only a lead or an imported file can credit someone else.
        """
        stays_pending = is_pending_proposal(segment) and status != "has_fakes"
        keeps_author = segment.author and (self.annotator.lead or segment.origin == "import")
        return segment if stays_pending or keeps_author else replace(segment, author=self.annotator.name)


def _sort_by_start(segments: list[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: segment.start)


def _check_no_empty_final_segment(access: _EditAccess, segments: list[Segment]) -> None:
    """Raise 422 for a new hand-made segment of zero length in the clip's last frame, unless it has a note.

    Adding a segment when playback has ended makes one by accident. Elsewhere, zero length marks a removal.
    """
    points = [
        segment
        for segment in segments
        if segment.start == segment.end and segment.origin == "human" and not segment.note
    ]
    if not points or (media := access.services.store.get_media(access.clip)) is None or not media.duration:
        return
    stored_spans = {(segment.start, segment.end) for segment in access.read_stored_edit().segments or ()}
    for point in points:
        if point.start >= media.duration - 1 / VIDEO_FRAME_RATE and (point.start, point.end) not in stored_spans:
            detail = "A segment at the clip's end has no length. Delete it or, if it marks a removal, give it a note."
            raise ApiError(422, "empty_segment", detail)


async def _authorize_corrections(clip: OwnClip, services: Services) -> _EditAccess:
    return _CorrectionAccess(services, clip, clip.owner)


async def _authorize_review(
    clip: ProjectClip, annotator: CurrentAnnotator, services: Services, decision: bool = False
) -> _EditAccess:
    """Grant access to the annotator's own review or, with `decision`, to the decision, which only a lead may have."""
    if decision and not annotator.lead:
        raise HTTPException(403, "Only a lead can settle a clip.")
    return _ReviewAccess(services, clip, DECISION if decision else annotator.name, annotator)


def _create_router(authorize: Callable[..., Any]) -> APIRouter:
    """Return the edit routes of one clip, which the dependency `authorize` resolves to an _EditAccess."""
    clip_router = APIRouter()
    authorization = Depends(authorize)

    @clip_router.get("/edits")
    def get_edit(access: Annotated[_EditAccess, authorization]) -> EditDocument:
        return access.read_document()

    @clip_router.put("/edits")
    def save_edit(request: EditRequest, access: Annotated[_EditAccess, authorization]) -> SavedRevision:
        """Save an edit, or raise 409 with the current document if the revision that it is based on is stale."""
        _check_no_empty_final_segment(access, request.segments)
        with report_conflict("segments", access.read_document):
            return SavedRevision(revision=access.save_edit(request))

    @clip_router.get("/export")
    @clip_router.get("/export.{format}")
    def export_edit(format: str, access: Annotated[_EditAccess, authorization]) -> Response:
        """Return the clip's labels as a file in the label format named `format`."""
        labels, file_stem = access.collect_export()
        return build_labels_download(access.services.store, [labels], file_stem, format)

    return clip_router


router = APIRouter()
router.include_router(_create_router(_authorize_corrections), prefix="/clips/{clip_id}")
router.include_router(_create_router(_authorize_review), prefix="/project/clips/{clip_id}")
