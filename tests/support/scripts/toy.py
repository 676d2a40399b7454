"""A loader library that feedbench has no adapter for."""

from concurrent.futures import ThreadPoolExecutor


class Feeder:
    def __init__(self, rows, batch_size, threads=1):
        self.rows, self.batch_size, self.threads = rows, batch_size, threads

    def __iter__(self):
        with ThreadPoolExecutor(max(1, self.threads)) as pool:
            for start in range(0, len(self.rows), self.batch_size):
                indices = range(start, start + self.batch_size)
                ids = list(pool.map(self.rows.__getitem__, indices))
                yield {"id": ids}
