"""Random objects in front of a face: captions, boxes, stickers, hands and microphones."""

import string
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_log_uniform

LAYER_FACE_WIDTHS = 3  # the side of an occluder's layer

_FACE_PIXELS = 64  # occluders are drawn for a face of this width
_SIDE_PIXELS = LAYER_FACE_WIDTHS * _FACE_PIXELS
_CENTER = np.full(2, _SIDE_PIXELS / 2)
_OPAQUE = 255
_CAPTION_COLOURS = (255, 255, 255), (255, 255, 255), (255, 255, 255), (0, 230, 255), (0, 0, 0)
_CAPTION_FONTS = cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX
_CAPTION_ALPHABET = list(3 * string.ascii_lowercase + string.ascii_uppercase + 15 * " ")
_SKIN_TONE = np.array([0.6, 0.74, 1])  # BGR, relative to red


class Occluder(NamedTuple):
    """An object at the centre of a transparent square that is `LAYER_FACE_WIDTHS` faces wide."""

    layer: np.ndarray  # uint8 BGRA, with the colours multiplied by the opacity

    def composite(self, image: np.ndarray, center: np.ndarray, face_size: float) -> tuple[np.ndarray, np.ndarray]:
        """Draw the object at `center` (x, y) on a copy of `image`, whose face is `face_size` pixels wide.

        Returns that uint8 BGR copy, and the object's opacity (height, width) from 0 to 1.
        """
        scale = face_size / _FACE_PIXELS
        layer = cv2.blur(self.layer, (2, 2)) if scale < 0.75 else self.layer
        transform = np.c_[scale * np.eye(2), center - scale * _CENTER]
        placed = cv2.warpAffine(layer, transform, image.shape[1::-1])
        transparency = cv2.cvtColor(_OPAQUE - placed[..., 3], cv2.COLOR_GRAY2BGR)
        background = cv2.multiply(image, transparency, scale=1 / _OPAQUE)
        return cv2.add(background, cv2.cvtColor(placed, cv2.COLOR_BGRA2BGR)), placed[..., 3] / np.float32(_OPAQUE)


def _to_point(offset_in_faces: np.ndarray | tuple[float, float]) -> tuple[int, int]:
    """Convert an (x, y) offset from the layer's centre, in face widths, to a pixel position."""
    x, y = _CENTER + _FACE_PIXELS * np.asarray(offset_in_faces)
    return round(x), round(y)


def _sample_colour(rng: Generator) -> tuple[float, ...]:
    """Draw an opaque BGRA colour, which is black, white or grey half of the time."""
    if rng.random() < 0.5:
        return (*[choose_item(rng, [0, 255, sample_int(rng, 0, 255)])] * 3, _OPAQUE)
    return (*rng.uniform(0, 255, 3).tolist(), _OPAQUE)


def _draw_caption(layer: np.ndarray, rng: Generator) -> None:
    """Draw a line of random letters on `layer`, plain, outlined or on a dark band."""
    text = "".join(rng.choice(_CAPTION_ALPHABET, sample_int(rng, 6, 30)))
    font, font_scale = choose_item(rng, _CAPTION_FONTS), sample_log_uniform(rng, 0.28, 0.8)
    thickness = 1 + (font_scale > 0.45 and rng.random() < 0.6)
    (width, height), _ = cv2.getTextSize(text, font, font_scale, thickness)
    left, baseline = (_SIDE_PIXELS - width) // 2, (_SIDE_PIXELS + height) // 2
    style = choose_item(rng, ["plain", "outlined", "band"])
    if style == "band":
        corners = (left - 3, baseline - height - 3), (left + width + 3, baseline + 4)
        cv2.rectangle(layer, *corners, (0, 0, 0, sample_int(rng, 120, _OPAQUE)), cv2.FILLED)
    elif style == "outlined":
        cv2.putText(layer, text, (left, baseline), font, font_scale, (0, 0, 0, _OPAQUE), thickness + 2, cv2.LINE_AA)
    colour = (*choose_item(rng, _CAPTION_COLOURS), _OPAQUE)
    cv2.putText(layer, text, (left, baseline), font, font_scale, colour, thickness, cv2.LINE_AA)


def _draw_box(layer: np.ndarray, rng: Generator) -> None:
    """Draw a filled rectangle on `layer`."""
    half_size = np.array([sample_log_uniform(rng, 0.17, 0.9), rng.uniform(0.08, 0.28)])
    cv2.rectangle(layer, _to_point(-half_size), _to_point(half_size), _sample_colour(rng), cv2.FILLED)


def _draw_sticker(layer: np.ndarray, rng: Generator) -> None:
    """Draw a disc or a star on `layer`, with a few coloured spots."""
    radius = rng.uniform(0.15, 0.34)
    angles = np.linspace(0, 2 * np.pi, 2 * sample_int(rng, 4, 10), endpoint=False) + rng.random()
    radii = radius * np.resize([1, choose_item(rng, [1, 1, 0.6])], len(angles))
    outline = np.array([_to_point(point) for point in np.c_[np.cos(angles), np.sin(angles)] * radii[:, None]])
    cv2.fillPoly(layer, [outline], _sample_colour(rng), cv2.LINE_AA)
    for _ in range(sample_int(rng, 0, 5)):
        axes = sample_int(rng, 2, 7), sample_int(rng, 2, 7)
        center = _to_point(rng.uniform(-0.5, 0.5, 2) * radius)
        cv2.ellipse(layer, center, axes, 0, 0, 360, _sample_colour(rng), cv2.FILLED, cv2.LINE_AA)


def _draw_hand(layer: np.ndarray, rng: Generator) -> None:
    """Draw a palm and four shaded fingers on `layer`, pointing up or sideways."""
    skin = _SKIN_TONE * rng.uniform(70, 240) * rng.uniform(0.93, 1.06, 3)
    angle = rng.uniform(-1.7, 1.7)
    along, across = np.array([np.sin(angle), -np.cos(angle)]), np.array([np.cos(angle), np.sin(angle)])
    finger_width, spread, shade = rng.uniform(0.1, 0.15), rng.uniform(1, 1.4), rng.uniform(0.55, 0.9)
    strokes = [(-1.2 * along, -0.4 * along, 4 * finger_width)]
    for offset in finger_width * (np.arange(4) - 1.5):
        tip = rng.uniform(0.2, 0.35) * along + spread * offset * across
        strokes.append((-0.3 * along + offset * across, tip, finger_width))
    for start, end, width in strokes:
        for gain, fraction in (shade, 1), ((1 + shade) / 2, 0.75), (1, 0.45):
            thickness = round(fraction * width * _FACE_PIXELS)
            cv2.line(layer, _to_point(start), _to_point(end), (*gain * skin, _OPAQUE), thickness, cv2.LINE_AA)


def _draw_microphone(layer: np.ndarray, rng: Generator) -> None:
    """Draw a round head with a highlight, and a handle below it, on `layer`."""
    colour = _sample_colour(rng) if rng.random() < 0.3 else (*[sample_int(rng, 5, 70)] * 3, _OPAQUE)
    radius = round(rng.uniform(0.13, 0.26) * _FACE_PIXELS)
    cv2.line(layer, _to_point((0, 0)), _to_point((rng.uniform(-1, 1), 1.3)), (20, 20, 20, _OPAQUE), radius, cv2.LINE_AA)
    cv2.circle(layer, _to_point((0, 0)), radius, colour, cv2.FILLED, cv2.LINE_AA)
    highlight = tuple(min(_OPAQUE, value + 30) for value in colour)
    cv2.circle(layer, _to_point(rng.uniform(-0.06, 0.06, 2)), radius // 2, highlight, cv2.FILLED, cv2.LINE_AA)


OCCLUDERS: dict[str, Callable[[np.ndarray, Generator], None]] = {
    "caption": _draw_caption,
    "box": _draw_box,
    "sticker": _draw_sticker,
    "hand": _draw_hand,
    "microphone": _draw_microphone,
}


def sample_occluder(rng: Generator, kind: str | None = None) -> Occluder:
    """Draw an occluder of `kind`, a key of `OCCLUDERS`. By default the kind is random, and most often a caption."""
    layer = np.zeros((_SIDE_PIXELS, _SIDE_PIXELS, 4), np.uint8)
    OCCLUDERS[kind or choose_item(rng, ["caption", *OCCLUDERS])](layer, rng)
    return Occluder(layer)
