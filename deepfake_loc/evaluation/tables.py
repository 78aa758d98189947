"""Metrics and matched spans as CSV, and metrics as a LaTeX table. Users' names stay text in both."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.summary import METRIC_KEYS_BY_TITLE, format_counts, format_percent, get_nested
from deepfake_loc.intervals import compute_pairwise_iou
from deepfake_loc.labels.table import escape_formula

_CSV_DECIMALS = 4
_LATEX_COLUMN_TITLES = (
    *("AP@0.5", "AP@0.75", "AP@0.95", "AR@10", "AR@50", "Challenge score"),
    *("EER 20 ms", "Frame F1", "Clip AUC"),
)
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Braces keep these from forming a ligature, or an argument of the preceding line break or rule.
        **{character: f"{{{character}}}" for character in "[]*`"},
        "-": "-{}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def format_metrics_csv(summaries: Mapping[str, dict[str, Any]]) -> str:
    """Return a row for each system of `summaries` and each metric, overall and by subgroup, in percent.

    A summary is what `evaluate` returns. Only the overall rows have a 95% interval. An undefined value is empty.
    """
    rows = []
    for system, summary in summaries.items():
        groups = summary["groups"] | ({"condition": summary["sweep"]} if "sweep" in summary else {})
        subsets = [("", "", summary), *((key, *subgroup) for key in groups for subgroup in groups[key].items())]
        for group, subgroup, metrics in subsets:
            for title, keys in METRIC_KEYS_BY_TITLE.items():
                if keys[0] in metrics:
                    interval = get_nested(metrics.get("intervals"), keys) or (None, None)
                    fractions = get_nested(metrics, keys), *interval
                    percentages = [None if value is None else round(100 * value, _CSV_DECIMALS) for value in fractions]
                    rows.append([system, group, subgroup, title, *percentages])
    return _format_csv(("system", "group", "subgroup", "metric", "percent", "low", "high"), rows)


def format_spans_csv(
    clips: Sequence[LabelledClip], systems: Mapping[str, Sequence[Prediction | None]], threshold: float
) -> str:
    """Return a row for each finding of `systems` at `threshold`, and for each true span of `clips`.

    `iou` is the highest IoU with a span of the other kind. `systems` has a prediction or None for each clip.
    """

    def generate_rows() -> Iterator[list[Any]]:
        for system, predictions in systems.items():
            for clip, prediction in zip(clips, predictions, strict=True):
                findings = (prediction or Prediction()).decode(threshold, clip.duration).get_findings(threshold)
                truth = np.array(clip.spans, float).reshape(-1, 2)
                for score, *span in findings.tolist():
                    iou = compute_pairwise_iou(np.array(span), truth).max(initial=0)
                    yield [system, clip.name, "finding", *np.round([*span, score, iou], _CSV_DECIMALS).tolist()]
                for true_span in truth:
                    iou = compute_pairwise_iou(true_span, findings[:, 1:]).max(initial=0)
                    yield [system, clip.name, "truth", *true_span.tolist(), None, round(float(iou), _CSV_DECIMALS)]

    return _format_csv(("system", "clip", "kind", "start", "end", "score", "iou"), generate_rows())


def _format_csv(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return `headings` and `rows` as CSV. Texts are quoted, and escaped if a spreadsheet would evaluate them."""
    output = io.StringIO()
    output.write(",".join(headings) + "\n")
    writer = csv.writer(output, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerows(map(escape_formula, row) for row in rows)
    return output.getvalue()


def format_metrics_latex(summaries: Mapping[str, dict[str, Any]]) -> str:
    """Return a booktabs `tabular` with the main metrics of each system of `summaries`, after its notes as comments."""
    titles = [
        title
        for title in _LATEX_COLUMN_TITLES
        if any(METRIC_KEYS_BY_TITLE[title][0] in summary for summary in summaries.values())
    ]
    comments, rows = [r"Needs \usepackage{booktabs}."], []
    for system, summary in summaries.items():
        comments += [f"{system}: {sentence}" for sentence in (format_counts(summary), *summary["notes"])]
        cells = [format_percent(get_nested(summary, METRIC_KEYS_BY_TITLE[title])) for title in titles]
        rows.append(" & ".join([_collapse_whitespace(system).translate(_LATEX_ESCAPES), *cells]) + r" \\")
    # On two lines, the headings are no wider than the figures, and the table fits the text width of an article.
    upper_headings, lower_headings = zip(*(re.split(" |(?=@)", title, maxsplit=1) for title in titles), strict=True)
    lines = [
        *(f"% {_collapse_whitespace(comment)}" for comment in comments),
        rf"\begin{{tabular}}{{@{{}}l*{{{len(titles)}}}{{@{{\hspace{{6pt}}}}r}}@{{}}}}",
        r"\toprule",
        " & ".join(["", *upper_headings]) + r" \\",
        " & ".join(["System", *lower_headings]) + r" \\",
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _collapse_whitespace(text: str) -> str:
    """Replace each run of white space and control characters in `text` with one space, so that it is one line."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
