"""Run configs: their schema, and loading them from TOML files, `--set` assignments and command-line options."""

import json
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    create_model,
    field_validator,
)

from deepfake_loc.errors import InputError
from deepfake_loc.labels import LabelMap
from deepfake_loc.models.config import HBMNetConfig, ModelConfig, T3TracerConfig
from deepfake_loc.models.detector import PARTS
from deepfake_loc.training.recipe import RECIPES, ConfigSection, Recipe

SHIPPED_CONFIGS_DIRECTORY = Path(__file__).parent / "configs"

FlatSettings = dict[str, Any]  # by dotted key, such as "hbmnet.cpg"

_CONSTRAINED_TYPES: dict[Any, Any] = {
    int: PositiveInt,
    float: NonNegativeFloat,
    tuple[int, int]: tuple[PositiveInt, PositiveInt],
    tuple[int, ...]: Annotated[tuple[PositiveInt, ...], Field(min_length=1)],
}


def _create_overrides_schema(config_class: type) -> Any:
    """Return a section schema with an optional, range-checked key for each field of a model's config dataclass."""
    fields: dict[str, Any] = {
        name: (_CONSTRAINED_TYPES.get(annotation, annotation), None)
        for name, annotation in get_type_hints(config_class).items()
        if name != "encoder_config"  # read from the pretrained encoder, never from the user
    }
    return create_model(f"{config_class.__name__}Overrides", __base__=ConfigSection, **fields)


_HBMNetOverrides = _create_overrides_schema(HBMNetConfig)
_T3TracerOverrides = _create_overrides_schema(T3TracerConfig)
_SECTION_SCHEMAS = {"training": Recipe, "hbmnet": _HBMNetOverrides, "t3tracer": _T3TracerOverrides}


class Settings(ConfigSection):
    """The schema of a config file. Only the keys that were set in a section override the preset's values."""

    model: Annotated[tuple[str, ...], Field(min_length=1)] = ("t3tracer", "hbmnet")
    preset: Literal["compact", "paper"] = "compact"
    steps: PositiveInt = 2000
    epochs: NonNegativeFloat = 0  # replaces `steps` if above 0
    seed: NonNegativeInt = 0
    freeze: tuple[str, ...] = ()  # modules that are not updated
    take: tuple[str, ...] = ()  # modules to load from the initial checkpoints; empty for all
    workers: NonNegativeInt = 0  # data loader processes

    training: Recipe = Recipe()
    hbmnet: _HBMNetOverrides = _HBMNetOverrides()  # type: ignore[valid-type]
    t3tracer: _T3TracerOverrides = _T3TracerOverrides()  # type: ignore[valid-type]

    @field_validator("model")
    @classmethod
    def _check_model_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            check_known_name(name, ["hbmnet", *PARTS], "model")
        return names

    @property
    def parts(self) -> list[str]:
        """The detector parts to train, with "hbmnet" expanded to its three stems."""
        return [part for part in PARTS if part in self.model or part.partition(".")[0] in self.model]

    @property
    def recipe(self) -> Recipe:
        """The preset's recipe with the overrides of the `training` section applied."""
        return RECIPES[self.preset].model_copy(update=self.get_overrides("training"))

    def get_overrides(self, section: str) -> dict[str, Any]:
        """Return the keys that were set explicitly in `section`: "training", "hbmnet" or "t3tracer"."""
        return getattr(self, section).model_dump(exclude_unset=True)


class RunConfig(Settings):
    """The settings of a run, with the paths, the device and the label map that only the command line gives."""

    data_paths: Sequence[Path]
    output_directory: Path
    init_paths: Sequence[Path] = ()  # checkpoints to start from
    cache_directory: Path | None = None  # by default, cache/ in `output_directory`
    device: str | None = None
    label_map: LabelMap | None = None  # as for `read_labels`

    @classmethod
    def from_settings(cls, settings: Settings, **fields: Any) -> RunConfig:
        """Return `settings` extended with `fields`, such as `data_paths` and `output_directory`."""
        return cls(**dict(settings) | fields)


_TOP_LEVEL_KEYS = [name for name in Settings.model_fields if name not in _SECTION_SCHEMAS]
_KEYS = _TOP_LEVEL_KEYS + [
    f"{section}.{name}" for section, schema in _SECTION_SCHEMAS.items() for name in schema.model_fields
]


def check_known_name(name: str, known_names: Collection[str], kind: str) -> None:
    """Raise an InputError that suggests the nearest of `known_names`, unless `name` is one of them.

    `kind` is the noun for the message, such as "module". A name that differs only in its dotted prefix is nearest.
    """
    if name not in known_names:
        same_suffix = [known for known in known_names if known.rpartition(".")[2] == name.rpartition(".")[2]]
        suggestions = same_suffix or get_close_matches(name, known_names, n=1, cutoff=0)
        raise InputError(f"There is no {kind} {name}. Did you mean {' or '.join(suggestions)}?")


def _validate_settings(flat_settings: FlatSettings) -> Settings:
    """Parse values by dotted key into `Settings`, or raise an InputError that names the first invalid key."""
    nested: dict[str, Any] = {}
    for key, value in flat_settings.items():
        check_known_name(key, _KEYS, "setting")
        section, _, name = key.rpartition(".")
        table = nested.setdefault(section, {}) if section else nested
        table[name] = value
    try:
        # Strict JSON mode accepts a list for a tuple, but not "false" for a boolean.
        return Settings.model_validate_json(json.dumps(nested, default=str), strict=True)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(part for part in details["loc"] if isinstance(part, str))
        value_text = json.dumps(flat_settings[key], default=str)
        raise InputError(f"{key} cannot be {value_text}. {details['msg']}.") from error


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> FlatSettings:
    """Return the values of a nested TOML `table` by dotted key, each key starting with `prefix`."""
    flat_settings: FlatSettings = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat_settings |= _flatten_table(value, f"{prefix}{key}.")
        else:
            flat_settings[prefix + key] = value
    return flat_settings


def _read_config_file(name: str) -> FlatSettings:
    """Read and validate a TOML config. `name` is a shipped config's name or a path, and prefixes any error."""
    shipped_paths = {path.stem: path for path in SHIPPED_CONFIGS_DIRECTORY.glob("*.toml")}
    path = shipped_paths.get(name, Path(name))
    if not path.is_file():
        shipped_names = ", ".join(sorted(shipped_paths))
        raise InputError(f"{name} is neither a file nor one of the shipped configs: {shipped_names}.")
    try:
        flat_settings = _flatten_table(tomllib.loads(path.read_text("utf-8-sig")))
        _validate_settings(flat_settings)
    except (tomllib.TOMLDecodeError, UnicodeError, InputError) as error:
        raise InputError(f"{name}: {error}") from error
    return flat_settings


def _parse_assignment(assignment: str) -> FlatSettings:
    """Parse "KEY=VALUE", where VALUE is a TOML value or an unquoted string."""
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not separator:
        raise InputError(f"--set takes NAME=VALUE, and {assignment} has no value.")
    try:
        return {key: tomllib.loads(f"value = {text}")["value"]}
    except tomllib.TOMLDecodeError:
        return {key: text}  # the shell strips the quotes from a string


def load_settings(
    config_names: Iterable[str] = (), assignments: Iterable[str] = (), options: Mapping[str, Any] | None = None
) -> Settings:
    """Merge and validate three layers of settings, in increasing order of precedence.

    Args:
        config_names: paths of TOML files, or names of shipped configs.
        assignments: "KEY=VALUE" strings, as given to `--set`.
        options: values by dotted key. None means that the option was not given.
    """
    given_options = {key: value for key, value in (options or {}).items() if value is not None}
    merged: FlatSettings = {}
    for layer in (*map(_read_config_file, config_names), *map(_parse_assignment, assignments), given_options):
        if "steps" in layer:
            merged.pop("epochs", None)
        merged |= layer
    return _validate_settings(merged)


def format_settings_toml(settings: Settings, recipe: Recipe, model_config: ModelConfig) -> str:
    """Return a config file that repeats a run: the top-level `settings`, and every key of its recipe and models."""
    lines = [f"{key} = {json.dumps(getattr(settings, key))}" for key in _TOP_LEVEL_KEYS]
    sections = {"training": recipe, "hbmnet": model_config.hbmnet, "t3tracer": model_config.t3tracer}
    for section, values in sections.items():
        lines += ["", f"[{section}]"]
        lines += [f"{key} = {json.dumps(getattr(values, key))}" for key in _SECTION_SCHEMAS[section].model_fields]
    return "\n".join(lines) + "\n"
