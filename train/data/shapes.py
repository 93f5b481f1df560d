"""Generated shapes with captions. Each lies wholly in the centre hole, so only its caption tells of it."""

from typing import NamedTuple

import cv2
import numpy as np

from lsic_prvs_ops.train.data.captions import Captioned

# Everyday sRGB values for colour words. Evaluation measures against them too.
COLOURS = {
    "red": (0.80, 0.12, 0.12),
    "yellow": (0.90, 0.80, 0.15),
    "white": (0.92, 0.92, 0.92),
    "purple": (0.55, 0.25, 0.70),
    "green": (0.15, 0.65, 0.20),
    "blue": (0.15, 0.35, 0.90),
}
RADII = {"small": 0.12, "large": 0.22}  # As shares of the picture's side.
_CORNERS = {"circle": 48, "square": 4, "triangle": 3}
_TEMPLATES = (
    "a {size} {colour} {form}",
    "the {form} is {size} and {colour}",
    "this picture shows a {size} {form} that is {colour}",
)
_TRAINING, _HELD_OUT = range(2000), range(2000, 2100)
_SUBPIXEL_BITS = 4


class Shape(NamedTuple):
    size: str
    colour: str
    form: str

    def captions(self) -> list[str]:
        return [template.format(**self._asdict()) for template in _TEMPLATES]


class Shapes:
    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def shape(self, index: int) -> Shape:
        random = np.random.default_rng([0, self.numbers[index]])
        return Shape(*(str(random.choice(list(options))) for options in (RADII, COLOURS, _CORNERS)))

    def picture(self, index: int, size: int, random: np.random.Generator | None) -> np.ndarray:
        shape, own = self.shape(index), np.random.default_rng([1, self.numbers[index]])
        backdrop = cv2.resize(own.integers(15, 90, (2, 2, 3), np.uint8), (size, size), interpolation=cv2.INTER_LINEAR)
        corners = _CORNERS[shape.form]
        angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
        outline = (
            0.5 + own.uniform(-0.01, 0.01, 2) + RADII[shape.size] * np.stack([np.sin(angles), np.cos(angles)], 1)
        ) * size
        points = ((outline - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(
            backdrop, points, [255 * value for value in COLOURS[shape.colour]], cv2.LINE_8, _SUBPIXEL_BITS
        )
        return backdrop.astype(np.float32) / 255


def captioned_shapes(held_out: bool) -> Captioned:
    shapes = Shapes(_HELD_OUT if held_out else _TRAINING)
    return Captioned(shapes, [shapes.shape(index).captions() for index in range(len(shapes))])
