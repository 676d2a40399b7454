"""When a rank calls the loader's function again."""

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank.loader import LoaderFunction
from feedbench.model.scenario import Scenario


class Epochs(list):
    set_epoch = list.append


def loader_of(function):
    scenario = Scenario(target="m:f", module="m", function="f")
    return LoaderFunction(function, Assignment(scenario, 0, {}, {}, ""))


def test_a_reusable_loader_is_built_once_and_told_the_epoch():
    built = []

    def build():
        built.append(Epochs())
        built[-1].sampler = built[-1].batch_sampler = Epochs()
        return built[-1]

    loader = loader_of(build)
    for epoch in range(3):
        loader.epoch(epoch)
    assert built == [[0, 1, 2]]
    assert built[0].sampler == [0, 1, 2]


def test_a_one_shot_iterator_is_built_each_epoch():
    loader = loader_of(lambda: iter([1, 2]))
    assert [list(loader.epoch(epoch)) for epoch in range(2)] == [[1, 2], [1, 2]]
