"""The HTML templates: the report on a clip, and the report on a still image, which has provenance and no verdict."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from deepfake_loc.media.non_media import IMAGE
from deepfake_loc.media.stills import encode_jpeg, read_still_image
from deepfake_loc.reporting import formatting
from deepfake_loc.reporting.metadata_rows import PROVENANCE_CAUTION, build_provenance_rows, get_declarations
from deepfake_loc.store.custody import Custody

_MEDIA_TYPES = {".mp4": "video/mp4", ".m4a": "audio/mp4", ".png": "image/png", ".jpg": "image/jpeg"}


def render_page(
    template_name: str,
    provenance: Mapping[str, Any],
    custody: Custody,
    result: Mapping[str, Any] | None = None,
    **variables: Any,
) -> str:
    """Render a template that extends page.html, with autoescaping and with its own `variables`.

    page.html shows `custody`, `provenance`, and the declarations in that and in the notes of `result`.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _to_data_url
    environment.globals |= {
        "format_timestamp": formatting.format_timestamp,
        "format_span": formatting.format_span,
        "TRACK_NAMES": formatting.TRACK_NAMES,
    }
    custody_rows = [("Source", custody.source), ("Date received", custody.received), ("Checked by", custody.checker)]
    return environment.get_template(template_name).render(
        provenance=provenance,
        provenance_rows=build_provenance_rows(provenance),
        provenance_caution=PROVENANCE_CAUTION,
        declarations=get_declarations(provenance, result),
        custody_rows=[(term, value) for term, value in custody_rows if value.strip()],
        **variables,
    )


def render_image_report(path: Path, provenance: Mapping[str, Any], custody: Custody, notes: str = "") -> bytes:
    """Return the report on the still image at `path` as one HTML file. The same arguments give the same bytes."""
    image = read_still_image(path)
    preview = None if image is None else encode_jpeg(image)
    html = render_page("image_report.html", provenance, custody, advice=IMAGE.advice, preview=preview, notes=notes)
    return html.encode(errors="replace")


def _to_data_url(content: Path | bytes) -> str:
    """Return a base64 data URL of `content`: a file, or the bytes of a JPEG."""
    if isinstance(content, Path):
        media_type, data = _MEDIA_TYPES[content.suffix], content.read_bytes()
    else:
        media_type, data = "image/jpeg", content
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
