"""Stages whose CPU time and waiting are known, for the scripts beside this."""

import time


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Fetch:
    def __call__(self, sample):
        time.sleep(0.002)
        return sample


class Warp:
    def __call__(self, sample):
        burn(0.004)
        return sample


def step():
    time.sleep(0.005)
