"""The names that the manual of release 0.3.0 shows. Users' programs rely on each of them."""

import argparse
import ast
import inspect
import pkgutil
import re
import shlex
from annotationlib import Format
from importlib import import_module

import pytest
from fastapi import FastAPI

from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import PARTS, get_module_names
from deepfake_loc.training.config import load_settings
from deepfake_loc.ui import routes

# By module. A call gives the positional and keyword arguments, and `Class.name` is a method, property or field.
PYTHON_NAMES = {
    "": """analyze(_,weights=_,device=_) compare(_,_,on_progress=_) look_inside(_,weights=_) InputError
        Segment(_,_,track=_) Segment.start Segment.end Segment.track Segment.score Segment.id Segment.origin
        Segment.author Segment.note Segment.face Analysis.load(_,arrays=_) Analysis.save(self,_) Analysis.verdict
        Analysis.reason Analysis.segments Analysis.scores Analysis.curves Analysis.maps Analysis.faces""",
    "timeline": "Segment Analysis Curve.values Curve.between(self,_,_)",
    "examples": "EXAMPLES Example.path",
    "analysis.pipeline": "Analyzer(_) Analyzer.__call__(self,_,on_progress=_) Progress.seconds Progress.total",
    "analysis.compare": """Comparison.load(_) Comparison.save(self,_) Comparison.verdict Comparison.segments
        Piece.original_time(self,_)""",
    "analysis.inside": """Decoding(_) Decoding(threshold=_,sigma=_) Inside.load(_) Inside.save(self,_) Inside.spans
        Inside.duration Inside.hbmnet_proposals(self,_,_) Inside.tracer_proposals(self,_)""",
    "analysis.inspector": "look_inside(_,weights=_) Inspector(weights=_)",
    "analysis.transcript": """is_downloaded() mark_words(_,_) transcribe(_,model=_,language=_,on_progress=_)
        Transcript.language Transcript.text Transcript.words Word.text Word.start Word.end Word.suspect""",
    "media.provenance": """read_provenance(_) Provenance.to_dict(self) Provenance.name Provenance.sha256
        Provenance.size Provenance.container Provenance.duration Provenance.tags Provenance.encoders Provenance.dates
        Provenance.streams Provenance.credentials StreamInfo.index StreamInfo.kind StreamInfo.codec StreamInfo.details
        StreamInfo.tags StreamInfo.start StreamInfo.end StreamInfo.gaps StreamInfo.gap_count Credentials.status
        Credentials.meaning Credentials.problems Credentials.signer Credentials.signed_at Credentials.generator
        Credentials.actions Credentials.ingredients Action.source_type""",
    "labels": """read_labels(_) write_labels(_,_,format=_) read_label_sets(_) write_label_sets(_,_,format=_)
        LabelSet.segments LabelSet.media LabelSet.status LabelSet.annotator LabelSet.note""",
    "evaluation.clips": "Dataset.clips LabelledClip.path LabelledClip.split LabelledClip.segments",
    "evaluation.datasets": "read_dataset(_,need_media=_)",
    "evaluation.predictions": "read_predictions(_)",
    "evaluation.subsets": "sample(_,_,seed=_) split_by_person(_,_,seed=_)",
    "evaluation.summary": "evaluate(_,_,official=_)",
    "evaluation.metrics": "average_precision average_recall equal_error_rate auc error_curve",
    "evaluation.scoring": "Scorer.matching Scorer.frames Scorer.clip_ranking",
    "evaluation.matching": "Matching.precision_recall(self,_)",
    "evaluation.frames": "FrameScores.rankings",
    "evaluation.ranking": "Ranking.curve(self)",
    "evaluation.study": "Study.read(_,_,split=_) Study.outcomes Study.scorers",
    "figures.inside": "branches(_,_) directions(_,_,_,start=_,end=_) systems(_,_,_) tracer(_,_)",
    "figures.map_stages": "map_stages(_,_,_)",
    "figures.scores": "det(_) precision_recall(_)",
    "figures.svg": "write_svg(_,_)",
}

COMMAND_LINES = [
    "analyze a.mp4 clips --out o --workers 2 --patience 180 --weights run --device cpu",
    "analyze clips --out o --scheduler address",
    "app --project p --annotator a --host 127.0.0.1 --port 7860 --public --no-browser --weights run",
    "app --checkpoint run --checkpoint tuned=run --dataset d --split test --predictions ours=results --fps 25",
    "calibrate run data --out w.safetensors --measure-on d",
    "compare a.mp4 b.mp4 --out o",
    "convert a.csv b.json --to label-studio --clip a.wav",
    "evaluate d --split test --sample 20 --weights run --sweep --bootstrap 10 --json",
    "evaluate d --predictions p --fps 25 --official --threshold 0.5 --submission entry.zip",
    "finetune pairs --out o --init shipped --steps 4 --blend 0.5 --replay d --cache c",
    "forge --speech s --video v --out o --pairs 10 --lyra l --mimi --sentences t --kokoro-voices k --hold-out soft",
    "pretrain d --out o --steps 4",
    "report a.mp4 --out o --original b.mp4 --notes text --corrections a.csv --result a.json --download",
    "report a.mp4 --out o --weights run --no-transcript",
    "train d --out o --config hbmnet --set t3tracer.afa=false --model t3tracer hbmnet.audio --preset paper --seed 1",
    "train d --out o --encoder e --steps 4 --batch 32 --micro-batch 4 --precision bfloat16 --workers 4 --cache c",
    "train d --out o --init shipped --take face --freeze face --device cpu --model hbmnet hbmnet.visual hbmnet.fused",
    "users add name --lead --project p",
    "users remove name --project p",
]

SETTINGS = """preset=paper steps=4 epochs=1 seed=1 workers=1 model=["hbmnet"] freeze=["face"] take=["face"]
    training.batch=4 training.rate_share=0.1 training.data_share=0.33 training.contrastive=0
    training.classifier_weight=0 training.schedule=linear training.schedule=plateau training.schedule=constant
    hbmnet.inference=cpg hbmnet.inference=fpg hbmnet.cpg=false hbmnet.fpg=false hbmnet.fusion=concatenation
    hbmnet.bidirectional=false hbmnet.content=false t3tracer.ffa=false t3tracer.afa=false t3tracer.smdam=false
    t3tracer.cores=1 t3tracer.anomaly_gate=false t3tracer.gated_fusion=false t3tracer.branches=differences
    t3tracer.branches=frames t3tracer.scales=[5]"""

MODULE_NAMES = """sound_views face speech_encoder senet tracer_context audio_context face_context tcn t3tracer
    audio_stem visual_stem fused_stem"""

# By prefix under /api, as `METHOD:path?parameter&parameter`.
ROUTES = {
    "": "GET:/home POST:/clips?name POST:/examples/KEY POST:/login DELETE:/login",
    "/clips/ID": """GET: DELETE: POST:/jobs/KIND DELETE:/jobs GET:/media/FILE GET:/arrays/NAME?start&end&columns
        GET:/thumbnails/N GET:/maps/NAME?start&end GET:/edits PUT:/edits GET:/export.json GET:/export.csv
        GET:/transcript POST:/transcript?download POST:/original?name DELETE:/original GET:/original
        GET:/original/media GET:/notes PUT:/notes POST:/report GET:/report/NAME""",
    "/project": """GET: GET:/queue PATCH:/preferences POST:/hurry POST:/clips?name POST:/folder POST:/analyse
        POST:/remove POST:/assign POST:/unassign PATCH:/rules GET:/agreement GET:/export?format POST:/import?name""",
    "/project/clips/ID": """GET: GET:/media/FILE GET:/arrays/NAME GET:/thumbnails/N GET:/maps/NAME GET:/peaks
        GET:/edits?decision PUT:/edits?decision GET:/export?format POST:/import?name GET:/reviews""",
    "/research/clips/ID": """POST: GET: GET:/checkpoints/KEY/arrays/NAME GET:/checkpoints/KEY/inside.npz
        GET:/checkpoints/KEY/spans?start&end&branch&threshold&sigma&above GET:/checkpoints/KEY/figures/NAME.json
        GET:/checkpoints/KEY/figures/NAME.svg POST:/truth?name POST:/systems?name DELETE:/added""",
    "/research/dataset": """GET:?find GET:/scores GET:/scores.json GET:/figures/NAME.json GET:/figures/NAME.svg
        POST:/open?name""",
}


def resolves(module, expression):
    """Return whether `module` has the name in `expression`, and accepts its arguments if it is a call."""
    node = ast.parse(expression, mode="eval").body
    class_name, _, name = expression.partition("(")[0].rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if not isinstance(node, ast.Call):
        instance_names = [*getattr(owner, "__dataclass_fields__", ()), *getattr(owner, "__static_attributes__", ())]
        return hasattr(owner, name) or name in instance_names
    try:
        signature = inspect.signature(getattr(owner, name), annotation_format=Format.STRING)
        signature.bind(*node.args, **{keyword.arg: None for keyword in node.keywords})
    except AttributeError, TypeError:
        return False
    return True


@pytest.mark.parametrize("module_name", PYTHON_NAMES)
def test_documented_python_names_resolve(module_name):
    module = import_module(f"deepfake_loc.{module_name}".rstrip("."))
    assert [name for name in PYTHON_NAMES[module_name].split() if not resolves(module, name)] == []


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_documented_command_lines_parse(command_line):
    command, *arguments = shlex.split(command_line)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    import_module(f"deepfake_loc.cli.{command}").configure(parser)
    _, unknown_arguments = parser.parse_known_args(arguments)
    assert unknown_arguments == []


def test_documented_settings_and_module_names_exist():
    for assignment in SETTINGS.split():
        assert load_settings([], [assignment], {}).model_fields_set
    module_names = {name for part in PARTS for preset in PRESETS for name in get_module_names(part, preset)}
    assert set(MODULE_NAMES.split()) <= module_names


def test_documented_routes_exist():
    app = FastAPI()
    for module_info in pkgutil.iter_modules(routes.__path__):
        if router := getattr(import_module(f"{routes.__name__}.{module_info.name}"), "router", None):
            app.include_router(router)
    operations_by_template = app.openapi()["paths"]

    def is_served(prefix, route):
        method, path, query = re.fullmatch(r"(\w+):([^?]*)\??(.*)", route).groups()
        return any(
            re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), prefix + path)
            and (operation := operations.get(method.lower()))
            and set(re.findall(r"\w+", query)) <= {parameter["name"] for parameter in operation.get("parameters", [])}
            for template, operations in operations_by_template.items()
        )

    documented = [(prefix, route) for prefix, text in ROUTES.items() for route in text.split()]
    assert [route for route in documented if not is_served(*route)] == []
