from feedbench.pipelines.task import Keys, Task


def build(rank, world_size, epoch, **common):
    task = Task.staged(rank, world_size, common)
    return map(task.batch, Keys(task.shard, epoch))
