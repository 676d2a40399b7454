"""Other libraries' loaders for `text` and `video`, as their docs write them, on the same work."""

import glob
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from feedbench.datasets.codecs.video import FRAMES, HEIGHT, WIDTH
from feedbench.pipelines.workloads.video import MEAN, SIDE, STD

_LENGTH = 1024


def streaming(data: str, batch_size: int, workers: int = 0, seed: int = 0) -> Any:
    """Hugging Face `datasets`: stream, shuffle in a buffer, tokenize in batches, pad in collate."""
    import datasets
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{data}/tokenizer.json")
    encoder = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    encode = getattr(encoder, "encode_batch_fast", encoder.encode_batch)

    def tokenize(rows: dict[str, Any]) -> dict[str, Any]:
        return {
            "input_ids": [
                each.ids[:_LENGTH] for each in encode(rows["text"], add_special_tokens=False)
            ]
        }

    def pad(rows: list[dict[str, Any]]) -> dict[str, Any]:
        ids = np.zeros((len(rows), max(len(row["input_ids"]) for row in rows)), np.int64)
        mask = np.zeros_like(ids)
        for at, row in enumerate(rows):
            ids[at, : len(row["input_ids"])], mask[at, : len(row["input_ids"])] = (
                row["input_ids"],
                1,
            )
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask)}

    load: Any = vars(datasets)["load_dataset"]
    rows = load("json", data_files=f"{data}/*.jsonl", split="train", streaming=True)
    rows = rows.shuffle(seed, buffer_size=1000).map(
        tokenize, batched=True, remove_columns=["id", "text"]
    )
    loader = DataLoader(
        rows, batch_size, num_workers=workers, collate_fn=pad, persistent_workers=workers > 0
    )
    loader.set_epoch = rows.set_epoch
    return loader


class _Clips(Dataset):
    """Every run of 16 frames in each video. A subclass decodes one to frames x 128 x 171 x 3."""

    def __init__(self, data: str) -> None:
        import av

        self.clips: list[tuple[str, int, int]] = []
        for label, path in enumerate(sorted(glob.glob(f"{data}/**/*.mp4", recursive=True))):
            with av.open(path) as container:
                firsts = range(0, container.streams.video[0].frames - FRAMES + 1, FRAMES)
            self.clips += [(path, first, label) for first in firsts]

    def __len__(self) -> int:
        return len(self.clips)

    def frames(self, path: str, first: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, first, label = self.clips[index]
        top, left = (int(torch.randint(side - SIDE + 1, ())) for side in (HEIGHT, WIDTH))
        crop = self.frames(path, first)[:, top : top + SIDE, left : left + SIDE]
        crop = crop.flip(2) if torch.rand(()) < 0.5 else crop
        mean, deviation = (torch.tensor(255 * each, dtype=torch.float32) for each in (MEAN, STD))
        return {"id": index, "video": crop.float().sub_(mean).div_(deviation), "label": label}


class _WithPyAv(_Clips):
    def frames(self, path: str, first: int) -> Any:
        import av
        from av.video.reformatter import VideoReformatter

        with av.open(path) as container:
            stream, scaler = container.streams.video[0], VideoReformatter()
            stream.thread_count = 1  # The workers fill the cores.
            start = (stream.start_time or 0) + round(first / stream.average_rate / stream.time_base)
            container.seek(start, stream=stream)
            wanted: Iterator[Any] = (each for each in container.decode(stream) if each.pts >= start)
            scaled = (
                scaler.reformat(next(wanted), WIDTH, HEIGHT, "rgb24", threads=1)
                for _ in range(FRAMES)
            )
            return torch.from_numpy(np.stack([frame.to_ndarray() for frame in scaled]))


class _WithTorchcodec(_Clips):
    def frames(self, path: str, first: int) -> Any:
        from torchcodec.decoders import VideoDecoder
        from torchcodec.transforms import Resize

        options = {"seek_mode": "approximate", "dimension_order": "NHWC", "num_ffmpeg_threads": 1}
        decoder = VideoDecoder(path, transforms=[Resize((HEIGHT, WIDTH))], **options)
        return decoder.get_frames_in_range(first, first + FRAMES).data


def clips(
    data: str, batch_size: int, workers: int, decoder: str = "pyav", order: str = "shuffled"
) -> Any:
    dataset = {"pyav": _WithPyAv, "torchcodec": _WithTorchcodec}[decoder](data)
    shuffles = order == "shuffled"
    return DataLoader(
        dataset, batch_size, shuffles, num_workers=workers, persistent_workers=workers > 0
    )
