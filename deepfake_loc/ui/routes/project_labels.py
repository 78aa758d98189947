"""Export and import of the whole annotation project's labels. Only leads may do either."""

from collections import Counter
from dataclasses import asdict
from functools import partial

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from deepfake_loc.annotation.exchange import (
    collect_final_labels,
    collect_reviews,
    import_labels,
    is_likely_mistyped,
    list_annotator_names,
)
from deepfake_loc.errors import InputError
from deepfake_loc.labels import FORMATS, read_label_sets, write_label_sets
from deepfake_loc.labels.exchange import with_default_clip_name
from deepfake_loc.store.users import validate_user_name
from deepfake_loc.ui.dependencies import CurrentLead, Services, require_lead
from deepfake_loc.ui.errors import ApiError
from deepfake_loc.ui.transfers import FileName, QueryLabelMap, build_download, build_labels_download, receive_label_file

router = APIRouter(dependencies=[Depends(require_lead)])


class ImportResult(BaseModel):
    """The fields of `ImportCounts`."""

    clips: int
    kept: int
    unknown: int
    unreviewed: int
    untimed: int


@router.get("/export")
def export_final_labels(format: str, services: Services) -> Response:
    """Return the final clips' labels in `format`. The header `x-left-out` counts the other clips by outcome."""
    labels_by_clip, omitted_counts = collect_final_labels(services.store)
    if not labels_by_clip:
        raise HTTPException(409, "No clip has final labels yet, so there is nothing to export.")
    label_sets = list(labels_by_clip.values())
    response = build_labels_download(services.store, label_sets, "labels", format, is_collection=True)
    return _add_count_headers(response, len(label_sets), omitted_counts)


@router.get("/reviews/export")
def export_reviews(format: str, services: Services) -> Response:
    """Return every review, draft and decision in `format`. `x-left-out` counts by status those that it cannot hold."""
    if format not in FORMATS:
        raise InputError(f"The formats are {', '.join(FORMATS)}.")
    label_format = FORMATS[format]
    label_sets, omitted_counts = collect_reviews(services.store, label_format.keeps_status)
    if not label_sets:
        reason = f"{label_format.title} cannot hold drafts or unsure reviews" if omitted_counts else "No work is saved"
        raise HTTPException(409, f"{reason}, so there is nothing to export.")
    file_name = f"reviews{label_format.suffix}{'' if label_format.keeps_annotators else '.zip'}"
    with services.store.create_temporary_directory() as temporary_directory:
        write_label_sets(label_sets, temporary_directory / file_name, format, by_annotator=True)
        response = build_download((temporary_directory / file_name).read_bytes(), file_name)
    return _add_count_headers(response, len(label_sets), omitted_counts)


def _add_count_headers(response: Response, exported_count: int, omitted_counts: Counter[str]) -> Response:
    """Return `response` with the number of exported label sets, and of the omitted ones by reason, as headers."""
    response.headers["x-exported"] = str(exported_count)
    response.headers["x-left-out"] = "&".join(f"{reason}={count}" for reason, count in omitted_counts.items())
    return response


@router.post("/import")
async def import_label_file(
    request: Request,
    name: FileName,
    label_map: QueryLabelMap,
    lead: CurrentLead,
    services: Services,
    annotator: str = "",
    new_annotator: bool = False,
    reviewed: bool = False,
    overwrite: bool = False,
) -> ImportResult:
    """Import the label file in the body as the work of `annotator`, by default the lead, as `import_labels` does.

    A name that is probably mistyped is refused, unless `new_annotator` confirms it.
    """
    store = services.store
    author = validate_user_name(annotator.strip() or lead.name)
    if not new_annotator and await run_in_threadpool(is_likely_mistyped, store, author):
        known_names = await run_in_threadpool(list_annotator_names, store)
        detail = f"Nobody in this project is called {author}. Its annotators are {', '.join(known_names)}."
        raise ApiError(400, "unknown_annotator", detail, annotators=known_names)
    label_sets = await receive_label_file(request, store, name, partial(read_label_sets, label_map=label_map))
    label_sets = [with_default_clip_name(labels, name.rpartition(".")[0]) for labels in label_sets]
    counts = await run_in_threadpool(import_labels, store, label_sets, author, reviewed, overwrite)
    return ImportResult(**asdict(counts))
