"""Voiced 16 kHz WAV clips of 1 to 16 s, with transcripts, in an LMDB."""

import io
from pathlib import Path

import lmdb
import numpy as np
import soundfile

from feedbench.datasets.codecs.audio import RATE
from feedbench.datasets.generators.photos import SEED

COUNT = 256
_LETTERS_PER_S = 14
_LETTERS = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz      ", np.uint8)


def generate(folder: Path, count: int = COUNT) -> None:
    try:
        store = lmdb.open(str(folder), map_size=2**30, lock=False)
        with store, store.begin(write=True) as transaction:
            for index in range(count):
                clip, text = _clip(index)
                transaction.put(b"audio-%06d" % index, clip)
                transaction.put(b"text-%06d" % index, text)
    except lmdb.Error as error:
        raise OSError(str(error)) from error


def _clip(index: int) -> tuple[bytes, bytes]:
    rng = np.random.default_rng([SEED, index, 3])
    seconds = rng.triangular(1, 14, 16)
    time = np.arange(int(seconds * RATE), dtype=np.float32) / RATE
    phase = 2 * np.pi * (rng.uniform(90, 240) * time + 3 * np.sin(2 * time))
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 5))
    syllables = np.sin(np.pi * rng.uniform(3, 5) * time) ** 2
    file = io.BytesIO()
    wave = 0.2 * voice * syllables + rng.normal(0, 0.01, len(time))
    soundfile.write(file, wave, RATE, format="WAV", subtype="PCM_16")
    return file.getvalue(), rng.choice(_LETTERS, int(seconds * _LETTERS_PER_S)).tobytes()
