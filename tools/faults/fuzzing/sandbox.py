"""Run a parser in a child process, so that a hang, a blow-up or a crash is only a report."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

CAP_S = 10
CAP_BYTES = 2**31  # Of address space, beyond what the imports took; and of any file written.

Use = Callable[[Path, str], None]


class Sandbox(AbstractContextManager["Sandbox"]):
    """One child serves input after input, and is replaced after a fault."""

    def __init__(self, use: Use, cap_s: float = CAP_S) -> None:
        self._use, self._cap_s = use, cap_s
        self._child: BaseProcess | None = None

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.kill()
            self._child.join()
            self._pipe.close()
            self._child = None

    def fault_of(self, folder: Path, text: str) -> str | None:
        child = self._child = self._child or self._start()
        self._pipe.send((folder, text))
        try:
            in_time = self._pipe.poll(self._cap_s)
            fault = self._pipe.recv() if in_time else f"no answer in {self._cap_s:g} s"
        except EOFError:
            child.join()
            status = child.exitcode or 0
            fault = f"died of {signal.Signals(-status).name}" if status < 0 else f"exit {status}"
        if fault:
            self.__exit__()
        return fault

    def _start(self) -> BaseProcess:
        self._pipe, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=self._serve, args=[theirs])
        child.start()
        theirs.close()
        return child

    def _serve(self, pipe: Connection) -> None:
        self._pipe.close()
        space = psutil.Process().memory_info().vms + CAP_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (space, space))
        resource.setrlimit(resource.RLIMIT_FSIZE, (CAP_BYTES, CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        warnings.simplefilter("ignore")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Native decoders complain there.
        while True:
            folder, text = pipe.recv()
            os.chdir(folder)
            try:
                self._use(folder, text)
                pipe.send(None)
            except Exception as error:
                pipe.send(_described(error))


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if f"{os.sep}feedbench{os.sep}" in frame.filename]
    where = (ours or frames)[-1]
    said = ascii(str(error))[1:-1][:200]
    return f"{type(error).__name__} at {Path(where.filename).name}:{where.lineno}: {said}"
