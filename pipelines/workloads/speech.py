"""DeepSpeech style: a random gain, a log spectrogram, and padding to the batch's longest clip."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from feedbench.datasets.codecs import audio
from feedbench.datasets.fields import Record
from feedbench.pipelines.workloads import base
from feedbench.pipelines.workloads.base import Allocate, Batch, Decoded, Draws, Sample, Workload

WINDOW = 320  # 20 ms.
HOP = 160
BINS = WINDOW // 2 + 1
MAX_GAIN_DB = 6.0
EPSILON = 1e-5
_HANN = np.hanning(WINDOW + 1)[:-1]


def text_of(record: Record) -> NDArray[np.uint8]:
    """Return a transcript's tokens, which are its UTF-8 bytes."""
    text = record.get("text", record.get("label"))
    return np.frombuffer(text if isinstance(text, bytes) else b"", np.uint8)


def waveform(*stored: Any) -> NDArray[np.float32]:
    """Return the decoded clip, padded to at least one window."""
    wave = audio.decode(*stored)
    return np.pad(wave, (0, WINDOW - len(wave))) if len(wave) < WINDOW else wave


def _gain(draws: Draws) -> float:
    return 10 ** (MAX_GAIN_DB * (2 * draws[0] - 1) / 20)


def _magnitudes(frames: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.abs(np.fft.rfft(frames)).astype(np.float32, copy=False)


class Speech(Workload):
    draws = 1

    def decode(self, record: Record) -> Decoded:
        return waveform(*audio.of(record)), text_of(record)

    def augment(
        self, decoded: Decoded, draws: Draws, magnitudes: Callable[[Any], Any] = _magnitudes
    ) -> Sample:
        wave, text = decoded
        window = (_HANN * _gain(draws)).astype(np.float32)
        frames = sliding_window_view(wave, WINDOW)[::HOP] * window
        spectrogram = magnitudes(frames)
        np.log1p(spectrogram, out=spectrogram)
        spectrogram -= spectrogram.mean()
        spectrogram /= np.sqrt(np.square(spectrogram).mean()) + np.float32(EPSILON)
        return {"spectrogram": spectrogram, "text": text}

    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        clips = list(samples)
        batch = {"id": base.stacked([clip["id"] for clip in clips], np.int64, empty)}
        for name, tail, dtype in (("spectrogram", (BINS,), np.float32), ("text", (), np.int32)):
            lengths = [len(clip[name]) for clip in clips]
            padded = empty((count, max(1, *lengths), *tail), dtype)
            for row, clip, length in zip(padded, clips, lengths, strict=True):
                row[:length], row[length:] = clip[name], 0
            batch |= {name: padded, f"{name}_length": base.stacked(lengths, np.int32, empty)}
        return batch

    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        wave, text = decoded
        starts = np.arange(0, len(wave) - WINDOW + 1, HOP)
        frames = wave.astype(np.float64)[starts[:, None] + np.arange(WINDOW)] * _gain(draws)
        turns = np.outer(np.arange(WINDOW), np.arange(BINS)) / WINDOW
        logs = np.log1p(np.abs((frames * _HANN) @ np.exp(-2j * np.pi * turns)))
        spectrogram = (logs - logs.mean()) / (logs.std() + EPSILON)
        return {"spectrogram": spectrogram.astype(np.float32), "text": text.astype(np.int32)}
