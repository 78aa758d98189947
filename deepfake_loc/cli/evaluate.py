"""Score the models, or another system's predictions, on a labelled data set.

With --predictions only the labels are needed, and no media.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from deepfake_loc.cli._label_map import add_label_map_option
from deepfake_loc.cli._score_format import add_score_format_options, parse_score_formats
from deepfake_loc.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `evaluate` to `parser`."""
    add_argument = parser.add_argument
    add_argument("labels", metavar="LABELS", type=Path, help="a data set's directory, or its label file")
    add_argument(
        "--predictions",
        metavar="FILE",
        type=Path,
        help="in the AV-Deepfake1M challenge's format, a label file, a directory of results, or per-frame scores",
    )
    add_argument(
        "--decoder",
        choices=("hbmnet", "t3tracer"),
        help="score that model alone, with its paper's decoder (default: the postprocessing of analyze)",
    )
    add_argument("--official", action="store_true", help="follow the AV-Deepfake1M evaluator, quirks included")
    add_output = parser.add_mutually_exclusive_group().add_argument
    add_output("--json", action="store_true", help="print every metric as JSON, as fractions from 0 to 1")
    add_output("--csv", action="store_true", help="print the metrics as CSV, in percent, with the subgroups")
    add_output("--latex", action="store_true", help="print the main metrics as a LaTeX table")
    add_output("--spans", action="store_true", help="print each finding and true span with its IoU, as CSV")
    add_argument("--split", metavar="NAME", help="score only train, val or test")
    add_argument("--sample", metavar="N", type=int, help="score N clips, drawn by the seed")
    add_argument("--seed", type=int, default=0, help="for the sample and the confidence intervals (default: 0)")
    add_argument(
        "--bootstrap",
        metavar="N",
        type=int,
        help="bootstrap samples for the confidence intervals (default: 200, or 0 above 5,000 clips)",
    )
    add_argument(
        "--threshold", type=float, default=0.5, help="the operating point of another system or a decoder (default: 0.5)"
    )
    add_argument("--fps", type=float, default=1, help="frames per second, for predictions that count frames")
    add_score_format_options(parser)
    add_label_map_option(parser)
    add_argument("--submission", metavar="ZIP", type=Path, help="also write the predictions as a challenge submission")
    add_argument("--sweep", action="store_true", help="also run the models on compressed and noisy copies")
    add_argument("--weights", metavar="DIR", type=Path, help="a checkpoint other than the shipped one")
    add_argument("--device", help="cpu, cuda or mps (default: a GPU if there is one)")


def _validate_arguments(args: argparse.Namespace) -> None:
    """Raise `InputError` for options that are out of range or exclude each other."""
    if not args.fps > 0 or (args.sample is not None and args.sample < 1):
        raise InputError("--fps and --sample must be above 0.")
    if min(args.seed, args.bootstrap or 0) < 0:
        raise InputError("--seed and --bootstrap cannot be negative.")
    if args.predictions and (args.sweep or args.weights or args.decoder):
        raise InputError("--sweep, --weights and --decoder run the models, so they do not go with --predictions.")
    if args.submission and args.submission.exists():
        for source in filter(None, (args.labels, args.predictions)):
            if source.exists() and args.submission.samefile(source):
                raise InputError(f"--submission would replace the input {source.name}. Give it another name.")


def _get_system_name(args: argparse.Namespace) -> str:
    """Return the name of the scored system in a table: that of its predictions, decoder or weights."""
    path = args.predictions or args.weights
    return " ".join(filter(None, [path and path.resolve().name, args.decoder])) or "deepfake-loc"


def run(args: argparse.Namespace) -> int:
    """Print the metrics for the parsed `args`, write the submission if one is requested, and return the exit status."""
    from deepfake_loc.evaluation import inference, subsets, summary, sweep, tables
    from deepfake_loc.evaluation.datasets import read_dataset
    from deepfake_loc.evaluation.predictions import read_predictions, write_submission
    from deepfake_loc.evaluation.scoring import fill_durations

    _validate_arguments(args)
    system_name = _get_system_name(args)
    score_format = parse_score_formats(args, [system_name])[system_name]
    dataset = read_dataset(args.labels, need_media=not args.predictions, label_map=args.label_map)
    if not dataset.clips:
        raise InputError(
            f"None of the {dataset.missing_media_count} clips is beside the labels. Add them, or pass --predictions."
        )
    if not (dataset.has_labels or args.submission):
        raise InputError(f"{args.labels.name} lists clips without labels, so it can only serve for --submission.")
    clips = subsets.select_clips(dataset.clips, args.split, args.sample, args.seed)
    if args.predictions:
        predictions = read_predictions(args.predictions, args.fps, args.label_map, score_format)
    else:
        predict = inference.load_predictor(args.decoder, args.weights, args.device)
        predictions = inference.predict_clips(clips, predict)

    aligned = summary.align_predictions(clips, predictions)
    if args.submission:
        entries = zip(clips, aligned.fill_missing(), strict=True)
        write_submission(
            ((clip.name, one.decode(args.threshold, clip.duration)) for clip, one in entries), args.submission
        )
    if not dataset.has_labels:
        print(
            f"Wrote {args.submission}: {len(clips)} clips, "
            f"leaving out {dataset.missing_media_count} whose media is missing."
        )
        return 0

    clips = fill_durations(clips, [aligned.predictions])
    metrics = summary.evaluate(
        replace(dataset, clips=clips),
        predictions,
        official=args.official,
        threshold=args.threshold,
        bootstrap=args.bootstrap,
        seed=args.seed,
    )
    if args.decoder:
        metrics["decoder"] = args.decoder
        metrics["notes"].insert(0, f"Scored with --decoder {args.decoder}: that model alone, without calibration.")
    if args.sweep:
        verified_clips = [clip for clip, prediction in zip(clips, aligned.predictions, strict=True) if prediction]
        sweep_metrics = sweep.run_degradation_sweep(verified_clips, predict, args.official, args.threshold)
        metrics["sweep"] = summary.replace_nan_with_none(sweep_metrics)
    if args.spans or args.csv:
        sys.stderr.writelines(f"{note}\n" for note in metrics["notes"])
    if args.spans:
        print(tables.format_spans_csv(clips, {system_name: aligned.predictions}, args.threshold), end="")
    elif args.csv or args.latex:
        format_table = tables.format_metrics_csv if args.csv else tables.format_metrics_latex
        print(format_table({system_name: metrics}), end="")
    else:
        print(json.dumps(metrics, indent=1) if args.json else summary.format_summary(metrics))
    return 0
