"""The progress of an asv run, from constructed durations."""

from feedbench.history.time_left import plan, sentence

FIRST, READER, RELATIVE = (f"s.S.track_{each}" for each in ("cpu", "first", "relative_cpu"))


class Benchmarks(dict):
    def __init__(self, **selected):
        wide = {"params": [["a", "b"], [1, 4]], "rounds": 5}
        super().__init__({FIRST: wide, READER: wide, RELATIVE: {"params": [["a"]], "rounds": 9}})
        self.benchmark_selection = {FIRST: selected.get("first")}


def test_only_the_first_benchmark_of_those_that_share_launches_counts_them():
    two_commits = 2 * 3 * 9
    planned = plan(Benchmarks(), two_commits, None, False)
    assert planned == {FIRST: (10, 4), READER: (10, 0), RELATIVE: (18, 1)}
    assert plan(Benchmarks(first=[0]), two_commits, None, True)[FIRST] == (2, 1)
    assert plan(Benchmarks(), 3 * 2, 2, False)[RELATIVE] == (2, 1)


def test_the_time_left_is_a_guess_until_each_kind_of_launch_has_been_timed():
    planned = plan(Benchmarks(), 3 * 9, None, False)
    assert sentence(planned, {}) is None
    took = {RELATIVE: [12] * 4}
    assert sentence(planned, took) == "4 of 29 launches are done, with at a guess 5 minutes left"
    took |= {FIRST: [120], READER: [15]}
    assert sentence(planned, took) == "8 of 29 launches are done, with about 10 minutes left"
