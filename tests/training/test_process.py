"""What the commands set for their whole process."""

import os
import platform
import subprocess
import sys

import jax
import pytest

from samu_jax.training import cli, process

_OPTIONS = {"jax_compilation_cache_dir": None} | {
    name: default for name, (default, _) in process.CACHE_OPTIONS.items()
}


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """JAX as a user who has set nothing finds it. Yields the folder that the commands would use."""
    before = {name: getattr(jax.config, name) for name in _OPTIONS}
    for name, default in _OPTIONS.items():
        monkeypatch.delenv(name.upper(), raising=False)
        jax.config.update(name, default)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "samu-jax" / "compiled"
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.mark.parametrize(("main", "work"), [(cli.train_main, "train"), (cli.eval_main, "evaluate")])
def test_a_command_keeps_its_programs_in_the_users_cache(cache, monkeypatch, main, work):
    monkeypatch.setattr(cli, work, lambda *_, **__: {})
    monkeypatch.setattr(sys, "argv", ["command", "--workdir=run"])
    main()
    assert jax.config.jax_compilation_cache_dir == str(cache)
    assert jax.config.jax_persistent_cache_min_compile_time_secs == 0
    assert jax.config.jax_compilation_cache_max_size > 0
    assert cache.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("own", ["/their/own", ""])
def test_the_users_own_cache_is_left_alone(cache, own):
    jax.config.update("jax_compilation_cache_dir", own)
    process.keep_compiled_programs(None)
    assert {name: getattr(jax.config, name) for name in _OPTIONS} == _OPTIONS | {
        "jax_compilation_cache_dir": own
    }


def test_the_users_own_limits_are_left_alone(cache, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "-1")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 5.0)
    process.keep_compiled_programs(None)
    assert [getattr(jax.config, name) for name in _OPTIONS] == [str(cache), 5.0, -1]


def test_no_program_is_loaded_from_a_run_folder(cache, tmp_path):
    process.keep_compiled_programs(str(tmp_path))
    assert jax.config.jax_compilation_cache_dir is None


def test_a_cache_that_cannot_be_made_is_done_without(cache, tmp_path):
    (tmp_path / "cache").touch()
    process.keep_compiled_programs(None)
    assert jax.config.jax_compilation_cache_dir is None


_COUNT_FAULTS = """
import resource, sys, jax, jax.numpy as jnp
from samu_jax.training.command_line import exit_with

def run(_):
    program = jax.jit(lambda x: jax.lax.optimization_barrier(jnp.outer(x, x))[-1])
    x, counts = jnp.ones(int(sys.argv[1])), []
    for _ in range(12):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        program(x).block_until_ready()
        counts.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    resident = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
    print(program.lower(x).compile().memory_analysis().temp_size_in_bytes, min(counts), resident)

exit_with(run)
"""


def temporaries_faults_and_resident(side):
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    printed = subprocess.check_output(
        [sys.executable, "-c", _COUNT_FAULTS, str(side)], env=environment | {"JAX_PLATFORMS": "cpu"}
    )
    return map(int, printed.split())


def test_a_command_reuses_the_memory_of_a_programs_temporaries():
    temporaries, faults, _ = temporaries_faults_and_resident(4500)
    assert temporaries > 2**26  # Larger than any of glibc's heaps for threads
    assert faults < 30  # Fresh memory would take more, even in huge pages.


@pytest.mark.thorough
def test_a_command_keeps_no_very_large_temporaries():
    temporaries, _, resident = temporaries_faults_and_resident(12_000)
    assert temporaries > 2**29
    assert resident < 2 * temporaries  # The last call's may not have been freed yet.
