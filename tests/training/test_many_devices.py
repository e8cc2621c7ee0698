"""Data-parallel training: four devices against one, and two real processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import chex
import jax
import pytest
from harness import assert_close
from jobs import (
    KILL_AT_RENAME,
    changed,
    metrics_of,
    saved_state,
    tiny_config,
    tiny_flags,
    tiny_ppo,
    write_series,
)

from samu_jax import training
from samu_jax.training import devices

SMALL = dict(steps=4, batch_size=4, model__state_size=8, model__width=8)
JOBS = {
    "series": tiny_config,
    "ppo": lambda: tiny_ppo(
        env__count=8, seeds=2, env__name="stateless_pendulum", env__time_limit=5
    ),
    "real-time ppo": lambda: tiny_ppo(credit="real_time", model__cell="rglru"),
    "text": lambda: changed(
        training.text_config(), data__train=__file__, data__length=8, model__layers=1, **SMALL
    ),
}


def losses(workdir):
    return [row["loss"] for row in metrics_of(workdir)]


@pytest.mark.parametrize(
    "job", [j if j == "series" else pytest.param(j, marks=pytest.mark.thorough) for j in JOBS]
)
def test_four_devices_train_as_one_does(tmp_path, monkeypatch, job):
    assert training.train(JOBS[job](), tmp_path / "one")["device_count"] == 1
    monkeypatch.setattr(devices, "available", jax.devices)
    assert training.train(JOBS[job](), tmp_path / "four")["device_count"] == 4
    assert losses(tmp_path / "four") == pytest.approx(losses(tmp_path / "one"), rel=1e-3, abs=1e-5)
    assert_close(*(saved_state(tmp_path / name, 4)["params"] for name in ("four", "one")), 2e-3)


def test_a_batch_that_does_not_divide_uses_fewer_devices(monkeypatch, caplog):
    monkeypatch.setattr(devices, "available", jax.devices)
    assert devices.Spread(6).count == 3
    assert "Using 3" in caplog.text


@contextlib.contextmanager
def two_processes(*commands):
    with socket.create_server(("127.0.0.1", 0)) as free:
        team = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", KILL_AT_RENAME, *command, *team, f"--process={index}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for index, command in enumerate(commands)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def finished(*commands):
    with two_processes(*commands) as processes:
        return [(*p.communicate(timeout=240), p.returncode) for p in processes]


def ppo_flags(workdir):
    sizes = "seeds=1 steps=4 checkpoint_every=2 eval_episodes=4 env.count=4 ppo.rollout=8"
    sizes += (
        " ppo.epochs=1 ppo.minibatches=2 model.state_size=8 model.width=8 env.name=toy_envs:Clock"
    )
    return ["--config=ppo", f"--workdir={workdir}", *(f"--config.{s}" for s in sizes.split())]


SHARDED = {"shard": True, "keep_best": True, "model.width": 32}


def sharded_flags(workdir):
    return [*tiny_flags(workdir), *(f"--config.{key}={x}" for key, x in SHARDED.items())]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("flags", "config"), [(sharded_flags, lambda: tiny_config(**SHARDED)), (ppo_flags, tiny_ppo)]
)
def test_two_processes_survive_a_kill_and_train_as_one_does(tmp_path, flags, config):
    whole, resumed, unused = (tmp_path / name for name in ("whole", "resumed", "unused"))
    follower = "never", *flags(unused)
    (result, errors, status), (nothing, _, other_status) = finished(
        ["never", *flags(whole)], follower
    )
    assert (status, other_status) == (0, 0), errors
    assert json.loads(result[result.index("{") :])["device_count"] == 2
    assert "{" not in nothing
    assert not unused.exists()

    with two_processes(["checkpoints/4", *flags(resumed)], follower) as (leader, _):
        leader.communicate(timeout=240)
        assert leader.returncode == -signal.SIGKILL
    assert "from step 2" in finished(["never", *flags(resumed)], follower)[0][1]
    chex.assert_trees_all_equal(saved_state(resumed, 4), saved_state(whole, 4))

    training.train(config(), tmp_path / "alone")
    assert losses(resumed) == pytest.approx(losses(tmp_path / "alone"), rel=1e-3, abs=1e-5)


@pytest.mark.thorough
def test_one_processs_mistake_stops_both(tmp_path):
    common = "never", *tiny_flags(tmp_path / "run"), "--config.data.test="
    other_data = f"--config.data.train={write_series(tmp_path / 'a.ts', 20, 0)}"
    for mistake, message in [
        ("--config.data.train=absent.ts", "process 1 has stopped"),
        (other_data, "process 1 has another config or other data"),
    ]:
        (_, errors, status), (_, _, other_status) = finished(common, [*common, mistake])
        assert (status, other_status) == (1, 1)
        assert message in errors
    assert not (tmp_path / "run").exists()
