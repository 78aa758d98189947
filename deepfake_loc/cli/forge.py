"""Turn directories of genuine speech and video into labelled partial fakes.

Run it again with the same options to resume, or with higher counts to add clips. It replaces no file that it did not
write.
"""

import argparse
import os
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `forge` to `parser`."""
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="output directory for the clips and labels.json")
    add("--speech", type=Path, nargs="+", default=[], metavar="DIR", help="genuine speech, as CORPUS/PERSON/file")
    add("--video", type=Path, nargs="+", default=[], metavar="DIR", help="genuine talking faces, in the same layout")
    add(
        "--labelled-speech",
        type=Path,
        nargs="+",
        default=[],
        metavar="DIR",
        help="whole utterances, genuine and from real generators, with a labels.json; --speech then adds genuine ones",
    )
    add("--speech-clips", type=int, default=2000, metavar="N", help="speech clips to write; default: %(default)s")
    add("--video-clips", type=int, default=400, metavar="N", help="video clips to write; default: %(default)s")
    add("--pairs", type=int, default=0, metavar="N", help="paired one-second samples for pretrain; default: none")
    add(
        "--validation-share",
        type=float,
        default=0.1,
        metavar="FRACTION",
        help="fraction of the clips in the validation split; default: %(default)s",
    )
    add("--hold-out", nargs="+", default=[], metavar="NAME", help="generators, corpora and people for validation only")
    add("--noise", type=Path, metavar="DIR", help="ambience and music, and room impulse responses in a directory rir")
    add("--lyra", type=Path, metavar="DIR", help="the three TFLite models of the Lyra v2 codec")
    add("--mimi", action="store_true", help="use the Mimi codec (downloads kyutai/mimi)")
    add("--sentences", type=Path, metavar="FILE", help="English sentences, one a line, for Piper (downloads 3 voices)")
    add("--kokoro-voices", type=Path, metavar="DIR", help="Kokoro's .bin voices, for --sentences (downloads Kokoro)")
    add("--seed", type=int, default=0, help="random seed; default: %(default)s")
    add("--workers", type=int, default=os.cpu_count() or 1, metavar="N", help="processes; default: one for each core")


def run(args: argparse.Namespace) -> int:
    """Synthesize the data set that `args` describes, and return the exit status."""
    from deepfake_loc.synthesis.run import SynthesisConfig, synthesize_dataset

    config = SynthesisConfig(
        output_directory=args.out,
        speech_directories=args.speech,
        video_directories=args.video,
        labelled_speech_directories=args.labelled_speech,
        speech_clip_count=args.speech_clips,
        video_clip_count=args.video_clips,
        pair_count=args.pairs,
        validation_fraction=args.validation_share,
        held_out=args.hold_out,
        noise_directory=args.noise,
        lyra_directory=args.lyra,
        use_mimi=args.mimi,
        sentences_path=args.sentences,
        kokoro_voices_directory=args.kokoro_voices,
        seed=args.seed,
        worker_count=args.workers,
    )
    clip_count = synthesize_dataset(config)
    print(f"{config.labels_path} lists {clip_count} clips.")
    return 0
