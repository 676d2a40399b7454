import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from feedbench.measure.supervisor.failure import RunFailed
from tests.support.simulation import Producer, simulate

seconds = st.floats(0.002, 0.3)
modes = st.sampled_from([None, 10, 50, 200])


@given(seconds, seconds, st.integers(0, 200), modes)
def test_a_full_buffer_never_hides_the_pace(pace, step_time, depth, steps):
    loader = Producer(pace, depth, head_start=1.1 * pace * depth)
    found = simulate(loader, step_time=step_time, steps=steps)
    assert found["step_s"] == approx(max(pace, step_time), rel=0.02)
    assert found["capacity_samples_per_s"] == approx(1 / pace, rel=0.03)
    assert found["pauses"] == 1


@pytest.mark.parametrize("steps", [None, 20])
def test_a_deep_buffer_that_is_slow_to_pull_from(steps):
    loader = Producer(0.03, depth=300, head_start=10, pull=0.005)
    assert simulate(loader, step_time=0.015, steps=steps)["step_s"] == approx(0.03, rel=0.02)


@given(st.integers(2, 16), st.sampled_from([None, 64, 200]))
def test_workers_that_deliver_in_bursts(workers, steps):
    found = simulate(Producer(0.04, 2 * workers, burst=workers), step_time=0.005, steps=steps)
    assert found["step_s"] == approx(0.04, rel=0.02)
    assert found["capacity_samples_per_s"] == approx(25, rel=0.02)


def test_the_slowest_rank_sets_the_pace():
    found = simulate(Producer(0.02), Producer(0.04), Producer(0.02), step_time=0.01)
    assert found["step_s"] == approx(0.04, rel=0.001)
    assert found["stall_fraction"] == approx(0.75, rel=0.001)
    assert found["capacity_samples_per_s"] == approx(75, rel=0.001)


def test_fetching_overlaps_the_device_but_not_the_hosts_python():
    assert simulate(Producer(0.015), step_time=0.02)["step_s"] == approx(0.02)
    found = simulate(Producer(0.015), step_time=0.02, host_share=0.5)
    assert found["step_s"] == approx(0.025, rel=0.005)


@pytest.mark.parametrize("length", [{}, {"steps": 20}, {"epochs": 3}, {"epochs": 5}])
def test_short_epochs_are_timed_whole(length):
    loader = Producer(0.005, depth=4, epoch_steps=8, epoch_start=0.41)
    found = simulate(loader, step_time=0.015, **length)
    assert found["step_s"] == approx(0.065, rel=0.01)
    assert found["epoch_gap_s"] == approx(0.4, rel=0.01)
    assert found["samples_per_s"] == approx(1 / 0.065, rel=0.01)
    assert found["break_even_step_s"] == approx(0.45 / 8, rel=0.01)


@given(st.integers(2, 150), modes)
def test_no_window_straddles_cold_and_warm(epoch_steps, steps):
    loader = Producer(0.0115, depth=2, cold_pace=0.028, epoch_steps=epoch_steps)
    found = simulate(loader, step_time=0.005, steps=steps)
    warm = found["windows"]["steady"].start >= epoch_steps
    assert found["step_s"] == approx(0.0115 if warm else 0.028, rel=0.01)
    assert found["break_even_step_s"] == approx(found["step_s"], rel=0.01)
    assert found["cold_step_s"] == approx(0.028, rel=0.01)


@pytest.mark.parametrize("steps", [None, 20])
def test_a_buffer_that_outlives_epochs(steps):
    loader = Producer(0.03, depth=64, head_start=2.2, epoch_steps=10, restarts=False)
    assert simulate(loader, step_time=0.01, steps=steps)["step_s"] == approx(0.03, rel=0.01)


def test_a_long_epochs_gap_is_spread_over_the_training_rate():
    loader = Producer(0.0005, depth=2, epoch_steps=400, epoch_start=8)
    found = simulate(loader, step_time=0.2)
    assert found["step_s"] == approx(0.2)
    assert found["samples_per_s"] == approx(400 / (400 * 0.2 + 7.8), rel=0.001)


@pytest.mark.parametrize("epochs", [1, 2, 3])
def test_epochs_delivers_exactly_so_many(epochs):
    loader = Producer(0.03, depth=64, head_start=2.2, epoch_steps=200, restarts=False)
    found = simulate(loader, step_time=0.01, epochs=epochs)
    assert found["samples"] == 200 * epochs
    assert found["step_s"] == approx(0.03, rel=0.01)
    assert ("capacity_samples_per_s" in found) == (epochs == 3)


def test_too_few_steps_give_no_step_time():
    found = simulate(Producer(0.01, epoch_steps=3), step_time=0.01, epochs=1)
    assert found["samples"] == 3
    assert "step_s" not in found


def test_fixed_steps_over_short_epochs_is_fixed_work():
    paces = (0.004, 0.02, 0.1)
    runs = [simulate(Producer(p, 2, epoch_steps=16), step_time=0.05, steps=16) for p in paces]
    assert [run["samples"] for run in runs] == [3 * 16 + 1] * 3


def test_uneven_ranks_are_named():
    with pytest.raises(RunFailed, match="Rank 1 ended epoch 0 after 4 batches, while rank 0"):
        simulate(Producer(0.01, epoch_steps=6), Producer(0.01, epoch_steps=4), step_time=0.01)


@pytest.mark.parametrize(("host_share", "epochs"), [(0.0, 1), (0.5, 2)])
def test_one_steady_epoch_serves_only_if_the_drain_foretold_it(host_share, epochs):
    found = simulate(Producer(0.1, epoch_steps=24), step_time=0.05, host_share=host_share)
    window = found["windows"]["steady"]
    assert window.stop - window.start == 24 * epochs
    assert found["step_s"] == approx(0.1 + 0.05 * host_share, rel=0.01)
