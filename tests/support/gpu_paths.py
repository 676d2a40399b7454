"""Run a trainer as rank 1 of `--device cuda` would, with CPU tensors and stand-ins for CUDA.

Most keep the real call's signature. What a GPU does with them is for tools/gpu_checks.py.
"""

import os
import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

from feedbench.model.errors import CpuFallback
from feedbench.pipelines.training.base import TrainerConfig

ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)


def check(framework, module):
    config = TrainerConfig("cuda", rank=1, local_rank=1, world_size=1, devices=1)
    checks = {"torch": _torch, "tensorflow": _tensorflow, "paddle": _paddle}
    try:
        checks[framework](sys.modules[framework], lambda: module.create(config))
    finally:
        mock.patch.stopall()


def _stand_in(owner, name, **behaviour):
    return mock.patch.object(owner, name, autospec=True, **behaviour).start()


def _refuses_the_cpu(trainer, tensor):
    with pytest.raises(CpuFallback, match="ran on the CPU"):
        trainer.check_device(lambda: tensor)
    with pytest.raises(RuntimeError, match="out of memory"):  # A full GPU is no fallback.
        trainer.check_device(mock.Mock(side_effect=RuntimeError("CUDA out of memory")))
    assert not trainer.used_gpu(False, tensor)
    assert not trainer.used_gpu(None, tensor)
    assert trainer.used_gpu(True, tensor)  # A step may bring its loss to the host.


def _torch(torch, create):
    trainer = create()
    assert trainer.device == torch.device("cuda:1")
    _refuses_the_cpu(trainer, torch.ones(1))
    assert not trainer.used_gpu(False, None)
    trainer.device = torch.device("cpu")
    _stand_in(trainer, "check_device")
    names = "set_device", "Stream", "Event", "current_stream", "synchronize"
    cuda = {name: _stand_in(torch.cuda, name) for name in names}
    cuda["current_stream"].return_value = main_stream = mock.Mock()
    cuda["Event"].return_value.elapsed_time.return_value = 250.0
    on_stream = _stand_in(torch.cuda, "stream", return_value=nullcontext())
    pin = mock.patch.object(torch.Tensor, "pin_memory", return_value=torch.tensor(ROWS)).start()
    keep = mock.patch.object(torch.Tensor, "record_stream").start()
    trainer.start()
    cuda["set_device"].assert_called_once_with(trainer.device)
    assert trainer.copy(ROWS, 0) is pin.return_value
    on_stream.assert_called_once_with(cuda["Stream"].return_value)
    keep.assert_called_once_with(main_stream)
    trainer.launch(lambda _: main_stream.wait_stream.assert_called_once_with(trainer._copies), [])
    assert (trainer.wait(), cuda["synchronize"].call_count) == (0.25, 1)
    for counts, allocated in (((4, 5), True), ((4, 4), False), ((0, 0), None)):
        statistics = [{"allocation.all.allocated": count} for count in counts]
        with mock.patch.object(torch.cuda, "memory_stats", side_effect=statistics):
            assert trainer.watch_allocations()() is allocated


def _tensorflow(tf, create):
    gpus, config = ["first"], tf.config
    _stand_in(config, "list_physical_devices", side_effect=lambda _: gpus)
    with pytest.raises(CpuFallback, match="does not list the GPU"):
        create()
    gpus += ["second", "third"]
    trainer = create()
    _refuses_the_cpu(trainer, tf.ones(1))
    show = _stand_in(config, "set_visible_devices")
    grow = _stand_in(config.experimental, "set_memory_growth")
    limit = _stand_in(config, "get_logical_device_configuration")
    for limit.return_value in (None, ["the user's memory limit"]):
        trainer._claim_devices()
    show.assert_called_with(["second"], "GPU")
    grow.assert_called_once_with("second", True)
    _stand_in(config.experimental, "reset_memory_stats")
    memory = _stand_in(config.experimental, "get_memory_info")
    for peak, allocated in ((9, True), (8, False)):
        memory.return_value = {"current": 8, "peak": peak}
        assert trainer.watch_allocations()() is allocated
    memory.assert_called_with("GPU:0")
    memory.side_effect = ValueError("Allocator stats not available")
    assert trainer.watch_allocations()() is None


def _paddle(paddle, create):
    trainer = create()
    _refuses_the_cpu(trainer, paddle.ones([1]))
    choose = _stand_in(paddle, "set_device")
    with pytest.raises(CpuFallback, match="ran on the CPU"):
        trainer.start()
    choose.assert_called_once_with("gpu:1")
    assert os.environ["FLAGS_selected_gpus"] == "1"  # noqa: SIM112
    pinned = mock.patch.object(paddle, "CUDAPinnedPlace", side_effect=paddle.CPUPlace).start()
    send, wait = _stand_in(paddle.Tensor, "cuda"), _stand_in(paddle.device, "synchronize")
    assert trainer.copy(ROWS, 0) is send.return_value
    pinned.assert_called_once_with()
    send.assert_called_once_with(mock.ANY, 1, blocking=False)
    assert send.call_args.args[0].tolist() == ROWS.tolist()
    trainer.wait()
    wait.assert_called_once_with("gpu:1")
