import time

from toy import Feeder


class SlowDataset:
    def __len__(self):
        return 256

    def __getitem__(self, index):
        time.sleep(0.004)
        return index % 192  # A quarter of each epoch comes twice.


feeder = Feeder(SlowDataset(), batch_size=8)
for _ in range(1000):
    for _batch in feeder:
        time.sleep(0.02)
