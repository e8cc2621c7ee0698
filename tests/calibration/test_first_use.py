"""`auto`'s check of a card's default kernel. The card and, unless said, the workers are fakes."""

import dataclasses
import os
import socket
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import filelock
import jax
import jax.numpy as jnp
import pytest
from harness import kernels_launched_by, random_problem, scan_of

from samu_jax import SAMUCell, ops
from samu_jax.calibration import Trial, Workload
from samu_jax.models.convolution import CausalConvolution
from samu_jax.ops import Pallas
from samu_jax.ops.backends import Triton, Xla, auto
from samu_jax.ops.checks import first_use, workers
from samu_jax.ops.checks.workers import Failure

pytestmark = pytest.mark.kernel

WORKLOAD = Workload("samu", "bfloat16", 8, 2048, 1024)
CHUNKED = Pallas(schedule="chunked")


class Card:
    """Stands in for the workers. Every attempt is right, and a kernel faster, unless told."""

    def __init__(self):
        self.attempts, self.rounds, self.faults, self.kernel_time = [], [], {}, 1

    def run_apart(self, groups, processes, seconds):
        self.rounds.append(processes)
        for attempt in (attempt for group in groups for attempt in group):
            self.attempts.append(attempt)
            time = self.kernel_time if isinstance(attempt.implementation, Pallas) else 2
            result = Trial(*attempt[:4], "right", None if attempt.flags else time)
            if result := self.faults.get(attempt.implementation, lambda x: x)(result):
                yield attempt, result


@pytest.fixture
def card(record, monkeypatch):
    card = Card()
    monkeypatch.setattr(auto, "default_kernel", Pallas)
    monkeypatch.setattr(workers, "run_apart", card.run_apart)
    monkeypatch.setattr(workers, "default_processes", lambda: 4)
    return card


def choice_of_a_new_process(workload=WORKLOAD):
    first_use.approves.cache_clear()
    return auto.Auto().choose(workload, training=True)


def verdict_files(record):
    return list(record.path().with_suffix("").glob("*.json"))


def test_each_schedule_is_checked_once_and_then_runs_on_any_shape(card, caplog):
    assert choice_of_a_new_process() == Pallas()
    checks = {(a.implementation, a.training) for a in card.attempts if a.flags}
    schedules = [Pallas(schedule=s) for s in ("serial", "chunked", "joined")]
    assert checks == {(s, mode) for s in schedules for mode in (False, True)}
    (sample,) = {a.workload for a in card.attempts}
    assert (sample.op, sample.dtype, sample.time % 2) == ("samu", "bfloat16", 1)
    assert "is checking" in caplog.text
    assert "takes 1 us to XLA's 2" in caplog.text

    caplog.clear()
    assert choice_of_a_new_process(WORKLOAD._replace(batch=1, time=7, width=96)) == Pallas()
    assert card.rounds == [4, 1]
    assert len(card.attempts) == 8
    assert not caplog.text


def test_triton_is_checked_with_time_whole_and_split():
    sample = first_use.sample_for(WORKLOAD)
    whole, split = first_use.settings_to_check(Triton(), sample)
    assert whole.chunk == 0 < split.chunk < sample.time


@pytest.mark.parametrize(
    "changes", [{"op": "rglru"}, {"dtype": "float32"}, {"groups": 4}, {"groups": 64}]
)
def test_other_kernels_get_a_check_of_their_own(card, record, changes):
    assert choice_of_a_new_process() == Pallas()
    card.faults[CHUNKED] = lambda trial: trial._replace(outcome="wrong")
    other = WORKLOAD._replace(**changes)
    assert choice_of_a_new_process(other) == Xla()
    assert record.variant(card.attempts[-1].workload) == record.variant(other)
    assert choice_of_a_new_process() == Pallas()


@pytest.mark.parametrize(
    ("backend", "fault", "words", "lasts"),
    [
        (CHUNKED, lambda t: t._replace(outcome="wrong", detail="9 tolerances"), "9 toler", True),
        (Pallas(), lambda t: t._replace(microseconds=3), "3 us to XLA's 2", True),
        (CHUNKED, lambda _: Failure("crashed", "it hung"), "it hung", False),
        (CHUNKED, lambda _: Failure("unavailable", "out of memory"), "out of memory", False),
        (CHUNKED, lambda _: None, "ran out of time", False),
        (Xla(), lambda t: t._replace(microseconds=None, detail="no CUPTI"), "no CUPTI", False),
    ],
)
def test_a_failure_means_xla_and_lasts_only_if_it_is_the_kernels(
    card, record, caplog, backend, fault, words, lasts
):
    card.faults[backend] = fault
    assert choice_of_a_new_process() == Xla()
    assert words in caplog.text
    card.faults.clear()
    assert choice_of_a_new_process() == Xla()  # As the process that started beside it
    (file,) = verdict_files(record)
    assert str(file) in caplog.text
    os.utime(file, (0, 0))
    assert choice_of_a_new_process() == (Xla() if lasts else Pallas())


def test_with_little_memory_one_worker_does_the_rest(card):
    full = Failure("unavailable", "out of memory")
    card.faults[CHUNKED] = lambda trial: trial if card.rounds[-1] == 1 else full
    assert choice_of_a_new_process() == Pallas()
    assert [a.implementation for a in card.attempts[8:]] == [CHUNKED] * 2


def test_a_damaged_verdict_is_checked_again(card, record):
    choice_of_a_new_process()
    verdict_files(record)[0].write_text('{"is_app')
    assert choice_of_a_new_process() == Pallas()
    assert len(card.attempts) == 16


@pytest.mark.parametrize(
    ("name", "value"), [("SAMU_AUTO_KERNELS", "0"), ("SAMU_CALIBRATION_DIR", os.devnull)]
)
def test_switched_off_or_with_nowhere_to_remember_it_checks_nothing(card, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert choice_of_a_new_process() == Xla()
    assert not card.attempts


@pytest.mark.parametrize("changes", [{"time": 1}, {"batch": 1024}])
def test_one_token_or_more_than_the_kernels_take_stays_in_xla(card, changes):
    assert choice_of_a_new_process(WORKLOAD._replace(**changes)) == Xla()
    assert not card.attempts


def test_calibration_overrules_the_rule_near_its_shapes_and_its_faults_hold_everywhere(
    card, record
):
    far = WORKLOAD._replace(time=16)
    record.save([Trial(WORKLOAD, True, False, Xla(), "right", 5)])
    assert (choice_of_a_new_process(), choice_of_a_new_process(far)) == (Xla(), Pallas())
    record.save([Trial(WORKLOAD, True, False, Pallas(chunk=256), "wrong")])
    assert choice_of_a_new_process(far) == Xla()


def test_a_second_process_waits_for_the_first_ones_verdict(card, monkeypatch):
    both_missed, read = threading.Barrier(2, timeout=60), first_use._check_once

    def check_once(*arguments):
        both_missed.wait()
        return read(*arguments)

    monkeypatch.setattr(first_use, "_check_once", check_once)
    sample = first_use.sample_for(WORKLOAD)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(first_use.approves.__wrapped__, Pallas(), Xla(), sample) for _ in "ab"]
    assert [run.result() for run in runs] == [True, True]
    assert len(card.attempts) == 8


def test_a_lock_that_is_never_released_stops_no_job(card, record, monkeypatch):
    choice_of_a_new_process()
    (file,) = verdict_files(record)
    file.unlink()
    monkeypatch.setattr(first_use, "_SECONDS_TO_WAIT", 0)
    with filelock.FileLock(file.with_suffix(".lock")):
        assert choice_of_a_new_process() == Xla()
    assert choice_of_a_new_process() == Pallas()


def test_a_scan_takes_the_kernel_on_a_gpu_and_still_runs_on_the_cpu(card):
    problem = random_problem("real", 1, 6, 128)
    assert kernels_launched_by(scan_of("real", "auto"), *problem.operands)
    problem.check("auto")


@pytest.mark.parametrize(
    ("kernel", "taps", "launches"), [(Pallas, 4, 2), (Pallas, 1, 0), (Triton, 4, 0)]
)
def test_a_convolution_takes_a_kernel_where_there_is_one(card, monkeypatch, kernel, taps, launches):
    monkeypatch.setattr(auto, "default_kernel", kernel)
    layer, xs = CausalConvolution(taps), jnp.ones((2, 16, 128))
    carry = layer.initialize_carry(None, (2, 128))
    params = jax.eval_shape(layer.init, jax.random.key(0), carry, xs)
    gradient = jax.jit(jax.grad(lambda p: (layer.apply(p, carry, xs)[1] ** 2).sum()))
    text = gradient.trace(params).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @mosaic_gpu") == launches
    assert {a.workload.op for a in card.attempts} == ({"convolution"} if launches else set())


def test_a_step_takes_one_launch_once_that_is_checked_and_its_gradient_needs_no_check(card):
    cell, x = SAMUCell(64, dtype=jnp.bfloat16), jnp.ones((2, 128), jnp.bfloat16)
    carry = cell.initialize_carry(None, x.shape)
    params = jax.eval_shape(cell.clone(implementation="xla").init, jax.random.key(0), carry, x)
    assert not kernels_launched_by(jax.grad(lambda p: cell.apply(p, carry, x)[0].sum()), params)
    assert not card.attempts
    assert kernels_launched_by(lambda p: cell.apply(p, carry, x), params) == ["samu_step"]
    assert {a.workload.op for a in card.attempts} == {"samu_cell"}
    assert {a.implementation.step_tile for a in card.attempts if a.flags} == {16, 32, 64}


def fake_gpu(capability="9.0", kind="H100", index=0):
    return types.SimpleNamespace(
        compute_capability=capability, device_kind=kind, local_hardware_id=index
    )


@pytest.mark.parametrize(
    ("capability", "has_triton", "expected"),
    [
        ("9.0", True, Pallas()),
        ("8.6", True, Triton()),
        ("12.0", True, Triton()),
        ("8.0", False, None),
        ("7.5", True, None),
    ],
)
def test_each_cards_default_kernel(monkeypatch, caplog, capability, has_triton, expected):
    monkeypatch.setattr(jax, "devices", lambda: [fake_gpu(capability)])
    monkeypatch.setattr(Triton, "not_installed", lambda _: None if has_triton else "needs an extra")
    assert auto.default_kernel.__wrapped__() == expected
    assert ("needs an extra" in caplog.text) == (not has_triton)


def test_two_kinds_of_card_in_one_job_mean_xla(card, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [fake_gpu(), fake_gpu("8.0", "A100")])
    assert choice_of_a_new_process() == Xla()


@pytest.mark.parametrize(("visible", "expected"), [("", "1"), ("4,6,7", "6")])
def test_a_worker_sees_only_this_processs_card(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [fake_gpu(index=1)])
    assert workers._environment()["CUDA_VISIBLE_DEVICES"] == expected


@dataclasses.dataclass(frozen=True)
class Unresetting(Xla):
    def solve(self, scan):
        return super().solve(dataclasses.replace(scan, reset=None))


def test_a_real_worker_catches_a_kernel_that_ignores_resets(record, monkeypatch, caplog):
    monkeypatch.setattr(auto, "default_kernel", Unresetting)
    monkeypatch.setattr(first_use, "sample_for", lambda w: w._replace(batch=4, time=9))
    monkeypatch.setattr(workers, "default_processes", lambda: 1)
    jax.jit(ops.real_scan)(jnp.ones((2, 5, 4)), jnp.ones((2, 5, 4)))
    assert "the check of unresetting failed (its error is" in caplog.text


ONE_OF_TWO = """
import os, sys, jax
from jax._src.distributed import global_state
from samu_jax.ops import Pallas, Workload, records
from samu_jax.ops.backends import Xla
from samu_jax.ops.checks import first_use

index = int(sys.argv[2])
jax.distributed.initialize(sys.argv[1], 2, index)
jax.devices()
first_use._check = lambda *_: first_use.Verdict(index == 0, "made up")
workload = Workload("real", "float32", 2, 5, 4)
if index == 0:
    records.save([records.Trial(workload, True, False, Xla(), "right", 1)])
else:  # The first must get its answers without this one.
    global_state.client.blocking_key_value_get("the first has chosen", 120_000)
print(first_use.approves(Pallas(), Xla(), workload), records.fastest(workload, True))
if index == 0:
    global_state.client.key_value_set("the first has chosen", "yes")
"""


def test_a_distributed_job_chooses_alike_whatever_each_machine_holds(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def last_line(index):
        folder = {"SAMU_CALIBRATION_DIR": str(tmp_path / index)}
        command = [sys.executable, "-c", ONE_OF_TWO, address, index]
        output = subprocess.check_output(command, env=os.environ | folder, text=True, timeout=180)
        return output.splitlines()[-1]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(last_line, "01")) == ["True xla"] * 2


@pytest.mark.kernel
@pytest.mark.parametrize("op", ["samu", "rglru", "mingru", "real"])
def test_the_check_reaches_every_tile_that_the_rule_can_pick(op):
    from samu_kernels.backend import Scan, Variant

    sample = first_use.sample_for(Workload(op, "bfloat16", 8, 2048, 1024))
    (batch, time, width), parts = sample[2:5], 2 if op == "samu" else 1
    shapes = (
        (batch, time, 1, parts, width // parts),
        (batch, time, 1, 1),
        (batch, parts, width // parts),
    )
    tokens, controls, initial = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in shapes)
    scan = Scan(Variant(op, True, True), (tokens,), controls, None, initial)
    plans = [each.settings().plan(scan) for each in first_use.settings_to_check(Pallas(), sample)]
    assert {plan.lane_tile for plan in plans} == {32, 64, 128}
    assert {plan.chunks > 1 for plan in plans} == {False, True}
