"""Training hyperparameters: the `[training]` section of a config file, and its values in each preset."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

MIN_EXCERPT_FRAMES = 12

ExcerptFrames = Annotated[int, Field(ge=MIN_EXCERPT_FRAMES)]


class ConfigSection(BaseModel):
    """An immutable table of a config file, which rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Recipe(ConfigSection):
    """Hyperparameters of a run. The defaults are the papers' values, and frames are counted at 25 per second."""

    batch: PositiveInt = 8  # clips per optimizer step, summed over all processes
    micro_batch: NonNegativeInt = 0  # clips per forward pass, with gradient accumulation; 0 disables accumulation
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    data_share: Annotated[float, Field(gt=0, le=1)] = 1.0  # fraction of each data set's training clips to use
    sound_frames: ExcerptFrames = 512  # maximum length of an audio excerpt
    early_sound_frames: ExcerptFrames = 512  # the same during the first 70% of the steps
    video_frames: ExcerptFrames = 512  # maximum length of a video excerpt
    learning_rate: NonNegativeFloat = 1e-4  # for Adam
    encoder_rate: NonNegativeFloat = 1e-6  # Adam's learning rate for a pretrained speech encoder
    muon_rate: NonNegativeFloat = 0.0  # Muon's learning rate for weight matrices; 0 leaves them to Adam
    rate_share: NonNegativeFloat = 1.0  # multiplies all three learning rates
    weight_decay: NonNegativeFloat = 1e-4
    decoupled_decay: bool = True  # AdamW if true, otherwise Adam
    schedule: Literal["linear", "constant", "plateau"] = "linear"
    fixed_norms: bool = False  # freeze the running statistics of batch norm

    # HBMNet
    contrastive: NonNegativeFloat = 0.1  # alpha of eq. 1
    margin: NonNegativeFloat = 0.99  # of the contrastive loss, eq. 2
    map_weight: NonNegativeFloat = 1.0  # of eq. 5
    focal_weight: NonNegativeFloat = 1.0  # of eq. 7
    classifier_weight: NonNegativeFloat = 1.0  # of the frame classifier's focal loss, relative to focal_weight
    focal_gamma: NonNegativeFloat = 2.0
    edge_alpha: Annotated[float, Field(ge=0, le=1)] = 0.9  # focal weight of positive start and end frames

    # T3-Tracer
    frame_loss: Literal["mse", "bce"] = "mse"  # for eq. 13 and 14
    soft_targets: bool = False  # fractional, smoothed targets instead of the paper's 0 or 1
    boundary_weight: NonNegativeFloat = 0.25  # lambda 2 of eq. 17
    pair_weight: NonNegativeFloat = 0.1  # lambda 3 of eq. 17
    pair_margin: NonNegativeFloat = 0.1  # alpha of eq. 16
    regression_weight: NonNegativeFloat = 0.2  # of the PRN's offset loss

    view_weight: NonNegativeFloat = 0.5  # of each auxiliary classifier in the compact audio front end
    train_pitch: bool = False  # whether that front end's pretrained pitch branches are updated too


RECIPES = {
    "paper": Recipe(),
    "compact": Recipe(
        sound_frames=96,
        early_sound_frames=56,
        video_frames=64,  # a row of the boundary map is supervised only if its duration, up to 60 frames, fits
        learning_rate=2e-3,
        muon_rate=0.01,
        weight_decay=0.03,
        map_weight=3,
        focal_weight=0.7,
        focal_gamma=1,
        frame_loss="bce",
        soft_targets=True,
        boundary_weight=1,
    ),
}
