"""Check torch's tensors against NumPy's arrays, in each workload. Run it as a script.

With no GPU, a stand-in notes what torch was asked to pin.
"""

import pickle

import numpy as np
import pytest
import torch

from feedbench import FastLoader

CASES = [
    ("voc", {"workload": "segment"}),
    ("yolo", {"workload": "detect"}),
    ("yolo", {"workload": "detect", "dtype": "uint8"}),
    ("yolo/images/train", {"dtype": "uint8", "transform": np.fliplr}),
    ("yolo/images/train", {"transform": np.fliplr}),
    ("videos", {"workload": "video"}),
    ("audio_folder", {"workload": "speech"}),
    ("npz_events", {"workload": "voxels"}),
]
CHANNELS_FIRST = {"image": (0, 3, 1, 2), "video": (0, 4, 1, 2, 3)}

if not torch.cuda.is_available():
    with pytest.warns(match="pin_memory has no effect"):
        FastLoader("yolo/images/train", framework="torch", pin_memory=True)

    all_pinned = []

    def pinned(tensor):
        all_pinned.append(tensor)  # Kept, so that no other gets its address.
        return tensor

    def empty_or_pinned(*sizes, pin_memory=False, empty=torch.empty, **options):
        return pinned(empty(*sizes, **options)) if pin_memory else empty(*sizes, **options)

    torch.cuda.is_available = lambda: True
    torch.empty = empty_or_pinned
    torch.Tensor.is_pinned = lambda own: any(own.data_ptr() == t.data_ptr() for t in all_pinned)
    torch.Tensor.pin_memory = lambda tensor: pinned(tensor.clone())

for data, options in CASES:
    arrays = next(iter(FastLoader(data, batch_size=2, **options)))
    for pins in (False, True):
        loader = FastLoader(data, batch_size=2, framework="torch", pin_memory=pins, **options)
        for name, tensor in next(iter(pickle.loads(pickle.dumps(loader)))).items():
            assert tensor.is_contiguous(), (data, name)
            assert not pins or tensor.is_pinned(), (data, name)
            wanted = arrays[name].transpose(CHANNELS_FIRST.get(name, range(arrays[name].ndim)))
            np.testing.assert_allclose(tensor.numpy(), wanted, atol=1e-6)
