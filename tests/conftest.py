import gc
import importlib.util
import os
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["SAMU_CALIBRATION_DIR"] = os.devnull  # The developer's own record stays out of it.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".xla_cache")  # So do their tokens.
# Most of the time goes to compiling, and many tests and their subprocesses share programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".xla_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import hypothesis
import jax
import lowering
import pytest
import triton_interpreter

HAS_KERNELS = jax.__version_info__ >= (0, 11)

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")  # A GPU's default is TF32.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-kernels", action="store_true", help="fail if a kernel test skips")
    parser.addoption("--lower-only", action="store_true", help="lower the GPU's cases, with no GPU")
    parser.addoption("--require-browser", action="store_true", help="fail with no Chromium")


def pytest_collection_finish():
    """Tracing makes many small objects, and each full collection would walk every module's too."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_report_header():
    return f"jax {jax.__version__}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    has_gpu = jax.default_backend() == "gpu" or config.option.lower_only
    for item in items:
        if item.get_closest_marker("triton"):
            item.add_marker("gpu" if jax.default_backend() == "gpu" else "slow_kernel")
            if not importlib.util.find_spec("jax_triton"):
                item.add_marker(pytest.mark.skip(reason="jax-triton is not installed"))
        if item.get_closest_marker("slow_kernel"):
            item.add_marker("kernel")
        if item.get_closest_marker("kernel") and not HAS_KERNELS:
            item.add_marker(pytest.mark.skip(reason="kernels need jax 0.11+, so Python 3.12+"))
        if item.get_closest_marker("gpu") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and "kernel" in item.keywords and item.config.option.require_kernels:
        report.outcome, report.longrepr = "failed", f"a kernel test skipped: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.config.option.lower_only:
        return (yield)
    with lowering.in_place_of_running():
        yield
    return True


@pytest.fixture(autouse=True)
def strict_interpreter(request, monkeypatch):
    """The interpreter of jax 0.11 only prints a race, and forgives a store that a GPU doesn't."""
    if "kernel" not in request.keywords:
        yield
        return
    from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks

    clip = gpu_callbacks._clip_store_to_shape

    def clip_lanes_alone(access, value, shape):
        """A contiguous store is not clipped: one of whole rows, or of a single row."""
        access, clipped = clip(access, value, shape)
        assert clipped.shape[:-1] == value.shape[:-1], "a store overhangs its sequence"
        assert clipped.shape == value.shape or value.size > value.shape[-1], "a row overhangs"
        return access, clipped

    monkeypatch.setattr(gpu_callbacks, "_clip_store_to_shape", clip_lanes_alone)
    capfd = request.getfixturevalue("capfd")
    yield
    jax.effects_barrier()
    assert "RACE DETECTED" not in capfd.readouterr().out


@pytest.fixture(autouse=True)
def interpreted_triton(request, monkeypatch):
    if request.node.get_closest_marker("triton") and jax.default_backend() == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        triton_interpreter.install(monkeypatch)


@pytest.fixture(autouse=True, scope="session")
def trainer_on_one_device():
    """As in a subprocess. The tests of many devices ask for them."""
    from samu_jax.training import devices

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "available", lambda: jax.devices()[:1])
        yield


@pytest.fixture
def strict():
    """The library must not lean on implicit promotion, which its users may have turned off."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture
def record(monkeypatch, tmp_path):
    """An empty calibration record of the test's own, which `auto` reads as if on a GPU."""
    from samu_jax.ops import records
    from samu_jax.ops.checks import first_use

    monkeypatch.setenv("SAMU_CALIBRATION_DIR", str(tmp_path / "records"))
    monkeypatch.setattr(records, "SHIPPED", tmp_path / "shipped")
    monkeypatch.setattr(records, "can_calibrate", lambda: True)
    records.load.cache_clear()
    first_use.approves.cache_clear()
    yield records
    records.load.cache_clear()
