"""RetinaNet style: fit into 640 x 640 with some scale jitter, flip, and pad the boxes to 100."""

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.source import Source
from feedbench.pipelines.workloads.base import Decoded, Draws, Sample
from feedbench.pipelines.workloads.pictures import PictureWorkload, Resize

SIDE = 640
LEAST_FILL = 0.8
MAX_BOXES = 100
NO_CLASS = -1


def _targets(decoded: Decoded, rows: int, columns: int, flip: bool) -> Sample:
    """Return padded classes and boxes: top, left, bottom and right, in the output's pixels."""
    corners, classes = (each[:MAX_BOXES] for each in decoded[1:])
    if flip:
        corners = corners[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
    boxes, padded = np.zeros((MAX_BOXES, 4), np.float32), np.full(MAX_BOXES, NO_CLASS)
    boxes[: len(corners)] = corners * [rows, columns, rows, columns]
    padded[: len(classes)] = classes
    return {"boxes": boxes, "classes": padded}


class Detect(PictureWorkload):
    draws = 2
    has_classes = True
    side = SIDE
    others = {"boxes": ((MAX_BOXES, 4), np.float32), "classes": ((MAX_BOXES,), np.int64)}

    def adapted(self, source: Source, first: fields.Record) -> Source:
        if isinstance(source, FileTable) and source.boxes is not None:
            if source.format == "yolo":  # Ultralytics drops a line that is repeated.
                source.boxes = source.boxes.without_repeats()
            crowded = np.flatnonzero(np.diff(source.boxes.bounds) > MAX_BOXES)
            source.remarks += [
                f"Images of which only the first {MAX_BOXES} boxes are kept: {len(crowded):,}, "
                f"such as {source.locate(row)}."
                for row in crowded[:1].tolist()
            ]
        return source

    def decode(self, record: fields.Record) -> Decoded:
        return images.decode(record["image"]), *fields.boxes_of(record)

    def transform(self, decoded: Decoded, draws: Draws, resize: Resize) -> Sample:
        pixels, shape = decoded[0], decoded[0].shape[:2]
        longest = int(SIDE * (LEAST_FILL + (1 - LEAST_FILL) * draws[0])) + 1
        rows, columns = (-(-length * longest // max(shape)) for length in shape)
        how = rows, columns, draws[1] < 0.5
        return {"image": resize(pixels, *how)} | _targets(decoded, *how)
