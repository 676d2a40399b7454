"""RetinaNet style: fit into 640 x 640 with some scale jitter, flip, and pad the boxes to 100."""

import numpy as np

from feedbench.datasets import fields, images
from feedbench.pipelines.workloads.base import Decoded, Draws, Sample
from feedbench.pipelines.workloads.pictures import PictureWorkload, resize

SIDE = 640
LEAST_FILL = 0.8
MAX_BOXES = 100
NO_CLASS = -1


def _placement(pixels: images.Pixels, draws: Draws) -> tuple[int, int, bool]:
    longest = int(SIDE * (LEAST_FILL + (1 - LEAST_FILL) * draws[0])) + 1
    rows, columns = (-(-length * longest // max(pixels.shape[:2])) for length in pixels.shape[:2])
    return rows, columns, draws[1] < 0.5


def _targets(decoded: Decoded, rows: int, columns: int, flip: bool) -> Sample:
    """Boxes are top, left, bottom and right, in the output's pixels."""
    corners, classes = (each[:MAX_BOXES] for each in decoded[1:])
    if flip:
        corners = corners[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
    boxes, padded = np.zeros((MAX_BOXES, 4), np.float32), np.full(MAX_BOXES, NO_CLASS)
    boxes[: len(corners)] = corners * [rows, columns, rows, columns]
    padded[: len(classes)] = classes
    return {"boxes": boxes, "classes": padded}


class Detect(PictureWorkload):
    draws = 2
    side = SIDE
    others = {"boxes": ((MAX_BOXES, 4), np.float32), "classes": ((MAX_BOXES,), np.int64)}

    def decode(self, record: fields.Record) -> Decoded:
        return images.decode(record["image"]), *fields.boxes_of(record)

    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        how = _placement(decoded[0], draws)
        return {"image": resize(decoded[0], *how)} | _targets(decoded, *how)

    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        how = _placement(decoded[0], draws)
        return {"image": self.reference_image(decoded[0], *how)} | _targets(decoded, *how)
