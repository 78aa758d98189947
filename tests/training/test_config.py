import pytest

from deepfake_loc import InputError
from deepfake_loc.models.config import PRESETS
from deepfake_loc.training.config import format_settings_toml, load_settings
from deepfake_loc.training.recipe import RECIPES


def test_shipped_configs_hold_the_papers_recipes():
    hbmnet, tracer = load_settings(["hbmnet"]), load_settings(["t3tracer"])
    assert (hbmnet.preset, hbmnet.epochs, hbmnet.recipe.batch, hbmnet.recipe.schedule) == ("paper", 40, 8, "plateau")
    assert (tracer.parts, tracer.epochs, tracer.recipe.batch, tracer.recipe.encoder_rate) == (["t3tracer"], 50, 2, 1e-7)
    assert not tracer.recipe.soft_targets


@pytest.mark.parametrize("preset", PRESETS)
def test_recipe_excerpts_span_every_row_of_the_boundary_map(preset):
    recipe = RECIPES[preset]
    assert min(recipe.sound_frames, recipe.video_frames) >= PRESETS[preset].hbmnet.durations


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nlearning_rat = 0.1", "training.learning_rat. Did you mean training.learning_rate?"),
        ("[hbmnett]\nfpg = false", "Did you mean hbmnet.fpg?"),
        ("smdam = false", "Did you mean t3tracer.smdam?"),
        ("epocs = 3", "Did you mean epochs?"),
        ("training = 3", "There is no setting training."),
        ("model = ['hbmnet.video']", "There is no model hbmnet.video"),
        ("[hbmnet]\nfusion = 'concat'", "'attention' or 'concatenation'"),
        ("[hbmnet]\nfpg = 'false'", 'hbmnet.fpg cannot be "false"'),
        ("[hbmnet]\nmap_widths = [4, 0]", "hbmnet.map_widths cannot be [4, 0]"),
        ("steps = 2.5", "steps cannot be 2.5"),
        ("[training]\nbatch = 0", "training.batch cannot be 0. Input should be greater than 0"),
        ("[training]\nlearning_rate = nan", "training.learning_rate cannot be NaN"),
        ("[training]\ndata_share = 33", "training.data_share cannot be 33. Input should be less than or equal to 1"),
        ("[training]\nvideo_frames = 4", "training.video_frames cannot be 4"),
        ("[t3tracer]\nscales = []", "t3tracer.scales cannot be []"),
        ("steps = ", "Invalid value"),
    ],
)
def test_load_settings_names_the_file_and_the_invalid_key(text, message, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=r"mine\.toml: ") as error:
        load_settings([str(path)])
    assert message in str(error.value)


def test_load_settings_prefers_options_to_assignments_to_configs():
    assignments = ["training.batch=4", "seed=1", "t3tracer.scales=[3]", "t3tracer.branches=frames"]
    settings = load_settings(["t3tracer"], assignments, {"seed": 2, "steps": 7, "training.batch": None})
    assert (settings.recipe.batch, settings.seed, settings.steps, settings.epochs) == (4, 2, 7, 0)
    overrides = settings.get_overrides("t3tracer")
    assert (overrides["scales"], overrides["branches"]) == ((3,), "frames")


def test_recipe_keeps_the_preset_for_keys_that_are_not_set():
    recipe = load_settings([], ["training.focal_gamma=2"]).recipe
    assert (recipe.focal_gamma, recipe.muon_rate) == (2, RECIPES["compact"].muon_rate)


@pytest.mark.parametrize("name", ["hbmnet", "t3tracer"])
def test_format_settings_toml_round_trips(name, tmp_path):
    settings = load_settings([name])
    path = tmp_path / "settings.toml"
    path.write_text(format_settings_toml(settings, settings.recipe, PRESETS["paper"]))
    loaded = load_settings([str(path)])
    assert (loaded.recipe, loaded.epochs, loaded.parts) == (settings.recipe, settings.epochs, settings.parts)
