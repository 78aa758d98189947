"""Train either model, or both, on labelled clips, and calibrate the result.

Run it again with the same options to resume. `analyze` and `app` load the result with --weights. The shipped configs
hbmnet and t3tracer hold the papers' recipes. With neither --steps nor a config, a run lasts 2000 steps.
"""

import argparse
from pathlib import Path

from deepfake_loc.cli import _training


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    models = ["t3tracer", "hbmnet", "hbmnet.audio", "hbmnet.visual", "hbmnet.fused"]
    add(
        "data",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="a directory that forge wrote, or another data set with splits",
    )
    _training.add_arguments(parser)
    add("--model", nargs="+", choices=models, help="default: both models")
    add("--preset", choices=["compact", "paper"], help="default: compact")
    add("--init", nargs="+", default=[], metavar="WEIGHTS", help="start from these checkpoints, merged, or: shipped")
    add("--take", nargs="+", metavar="MODULE", help="take only these modules from --init")
    add("--encoder", metavar="NAME", help="the paper preset's wav2vec 2.0 encoder, by hub name or directory")
    add("--skip-calibration", action="store_true", help="for a stage that another run will start from")


def run(args: argparse.Namespace) -> int:
    """Train and then, in the first process only, calibrate on the validation split. Return the exit status."""
    from deepfake_loc.training.config import RunConfig, load_settings
    from deepfake_loc.training.distributed import get_rank
    from deepfake_loc.training.run import read_labelled_clips, train
    from deepfake_loc.training.run_directory import describe_clips, record_weights, update_record

    options = _training.get_settings_options(args)
    options |= {"model": args.model, "preset": args.preset, "take": args.take, "t3tracer.encoder": args.encoder}
    config = RunConfig.from_settings(
        load_settings(args.config, args.set, options),
        data_paths=args.data,
        output_directory=args.out,
        init_paths=[_training.parse_init_path(name) for name in args.init],
        cache_directory=args.cache,
        device=args.device,
        label_map=args.label_map,
    )
    # Read first, so that a missing validation split is reported before hours of training.
    validation_clips = [] if args.skip_calibration else read_labelled_clips(args.data, ["val"], args.label_map)
    weights_path = train(config, args.command_line)
    if get_rank() != 0:
        return 0
    if validation_clips:
        from deepfake_loc.training.calibrate import calibrate_checkpoint

        print(calibrate_checkpoint(weights_path, args.data, weights_path, args.device, label_map=args.label_map))
        update_record(args.out, calibrated_on=describe_clips("the validation split", validation_clips))
        record_weights(args.out)
    print(f"Wrote {weights_path}")
    return 0
