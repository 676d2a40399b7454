"""Loaders with no framework, whose behaviour is known by construction."""

import json
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from multiprocessing import shared_memory
from pathlib import Path

import numpy as np

MIB = 2**20
FORK = multiprocessing.get_context("fork")


def batches(count, size=4):
    for start in range(0, count * size, size):
        yield {"id": np.arange(start, start + size)}


def ten(batch_size=4):
    return batches(10, batch_size)


def no_parameters():
    return batches(10, 3)


def needs_data(data):
    return batches(len(os.listdir(data)))


def streams(data):
    """Stands for a loader that reads `data` over the network."""
    return batches(10)


def tells(rank, world_size, epoch, workers, seed, out, batch_size=5, size=1, data=None):
    given = dict(locals())
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")
    given["variables"] = [os.environ[name] for name in names]
    Path(out, f"{rank}-{epoch}.json").write_text(json.dumps(given))
    return batches(3, batch_size)


def stamps(out):
    """Notes the loader's own clock each time that it is asked for a batch."""
    with open(out, "w") as file:
        for batch in batches(20):
            print(time.monotonic(), file=file, flush=True)
            yield batch


def raises(after=5):
    yield from batches(after)
    raise KeyError("[bold]Dog")


def hangs():
    yield from batches(5)
    time.sleep(600)


def uneven(rank):
    return batches(6 if rank else 9)


def nothing():
    return iter(())


def not_batches():
    return None


def dies():
    yield from batches(5)
    os.kill(os.getpid(), signal.SIGSEGV)


def loses_worker_silently():
    yield from batches(5)  # First, or the run may end before it has measured anything.
    FORK.Process(target=os.abort).start()
    time.sleep(600)


def loses_pool_worker():
    yield from batches(5)
    with FORK.Pool(1) as pool:
        pool.apply(os.abort)


def ends_its_own_workers():
    worker = FORK.Process(target=time.sleep, args=(60,))
    worker.start()
    yield from batches(10)
    worker.kill()
    worker.join()
    subprocess.run(["false"], check=False)


def grows():
    kept = []
    for batch in batches(200):
        kept.append(np.ones(4 * MIB, np.uint8))
        yield batch


def _hold(mib, ready):
    held = np.ones(mib * MIB, np.uint8)
    ready.release()
    time.sleep(600 + len(held[:0]))


def holds(kind, mib=96):
    """Keeps `mib` in one of the ways that a memory figure can miss or count twice."""
    ready = FORK.Semaphore(0)
    shares = {"workers": [mib // 2] * 2, "inherited": [0] * 3, "mapped": [0] * 2}.get(kind, [])
    if kind == "inherited":
        kept = np.ones(mib * MIB, np.uint8)
    elif kind == "mapped":
        kept = mmap.mmap(-1, mib * MIB)
        np.frombuffer(kept, np.uint8)[:] = 1
    elif kind == "descriptor":
        os.posix_fallocate(os.memfd_create("batch"), 0, mib * MIB)
    elif kind == "name":
        kept = shared_memory.SharedMemory(create=True, size=mib * MIB)
        np.frombuffer(kept.buf, np.uint8)[:] = 1
        kept.close()
    for share in shares:
        FORK.Process(target=_hold, args=(share, ready), daemon=True).start()
        ready.acquire()
    yield from batches(10**6)


def _burn(seconds):
    while time.process_time() < seconds:
        pass


def short_lived_workers():
    """Each batch of 4 costs at least 40 ms of CPU, in a process that then ends."""
    for batch in batches(8):
        worker = FORK.Process(target=_burn, args=(0.04,))
        worker.start()
        worker.join()
        yield batch


def litters(out):
    """Leaves a worker, a daemon in its own session, and segments, and tells where they are."""
    worker = FORK.Process(target=time.sleep, args=(600,))
    worker.start()
    sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
    daemon = subprocess.Popen(sleep, start_new_session=True)
    segment = shared_memory.SharedMemory(create=True, size=MIB)
    by_pid = Path(f"/dev/shm/paddle_{worker.pid}_1")
    subprocess.run(["touch", by_pid], check=True)  # As native code would: unseen by Python.
    plain = Path(f"/dev/shm/batch-of-{os.getpid()}")
    plain.write_bytes(b"batch")
    left = {
        "pids": [os.getppid(), os.getpid(), worker.pid, daemon.pid],
        "files": [f"/dev/shm/{segment.name}", str(by_pid), str(plain)],
    }
    Path(f"{out}.partial").write_text(json.dumps(left))
    os.rename(f"{out}.partial", out)
    while not os.path.exists(f"{out}.stranger"):
        time.sleep(0.01)
    with open(f"{out}.stranger", "r+b"):
        yield from batches(10**6)


def loses_worker_and_goes_on():
    worker = FORK.Process(target=os._exit, args=(7,))
    yield from batches(5)
    worker.start()
    worker.join()
    yield from batches(5)


def two_loaders():
    return ten(), ten()


def opaque():
    return [object()] * 10


def slow_to_start():
    time.sleep(0.5)
    yield from batches(10)


def slow_last_rank(rank, world_size):
    for batch in batches(10):
        time.sleep(0.05 * (rank == world_size - 1))
        yield batch


def hears_of_a_death_first():
    """As a DataLoader can: it raises while the worker is still dying, and reaps it when freed."""

    class Reaper:
        worker = FORK.Process(target=lambda: (time.sleep(0.03), os.abort()))

        def __del__(self):
            self.worker.join()

    reaper = Reaper()
    yield from batches(3)
    reaper.worker.start()
    raise ConnectionResetError


def two_lists():
    return list(batches(10)), list(batches(5))


def all_none():
    return [None] * 10


def empty_for_ever():
    while True:
        yield np.zeros((0, 3))


def loses_forkserver_worker():
    yield from batches(5)
    multiprocessing.get_context("forkserver").Process(target=os.abort).start()
    time.sleep(600)


def loses_worker_unnoticed():
    """Its buffer would outlast the run, so no step ever waits for the dead worker."""
    worker = FORK.Process(target=signal.raise_signal, args=(signal.SIGTERM,))
    worker.start()
    os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
    yield from batches(10**6)


def waits():
    for batch in batches(20):
        time.sleep(0.03)
        yield batch


def computes():
    for batch in batches(20):
        _burn(time.process_time() + 0.03)
        yield batch


def notes_its_start(out):
    for step, batch in enumerate(batches(100)):
        if step == 5:
            Path(out).touch()
        yield batch


def notes_its_cores(out):
    for batch in batches(20):
        _burn(time.process_time() + 0.005)
        Path(out).write_text(str(os.sched_getaffinity(0)))
        yield batch
