import json
import sys

import jax
import pytest
from jobs import changed, tiny_config, tiny_flags

from samu_jax import training
from samu_jax.errors import UserError
from samu_jax.training import cli, train
from samu_jax.training.config import unused_by_cell
from samu_jax.training.config_files import refuse_unused


@pytest.fixture
def call(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)

    def call(main, *arguments):
        monkeypatch.setattr(sys, "argv", ["command", *arguments])
        main()
        return capsys.readouterr().out

    return call


def test_train_makes_a_new_folder_and_eval_agrees(call, tmp_path):
    flags = *tiny_flags(None)[1:], "--config.model.control_scale", "0.5"
    result = json.loads(call(cli.train_main, *flags))
    (workdir,) = (tmp_path / "runs").iterdir()
    config = json.loads((workdir / "config.json").read_text())
    assert (config["steps"], config["model"]["control_scale"]) == (4, 0.5)
    scores = json.loads(call(cli.eval_main, f"--workdir={workdir}"))
    assert scores["test_accuracy"] == result["test_accuracy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config.modle.cell=gru", r"config\.modle\.cell.*Did you mean: config\.model\.cell"),
        ("--config.steps=many", r"config\.steps=many"),
        ("--config.steps=0", r"config\.steps is 0, but must be positive"),
        ("--config.optimizer.learning_rate=nan", "learning_rate is nan"),
        ("--config.model.cell=mamba", "'mamba' is not one of samu"),
        ("--config.model.state_size=7", "state_size is 7, but must be even"),
        ("--config.model.groups=5", "groups is 5, but must divide"),
        ("--config.model.dtype=int8", "'int8'"),
        ("--config.model.implementation=fast", "'fast' is not one of"),
        ("--config.model.implementation=pallas", "'pallas' needs"),
        ("--config.model.implementation=triton", "'triton' needs"),
        ("--config.model.cell=gru --config.model.implementation=xla", "must be 'auto'"),
        ("--config.model.cell=gru --config.model.groups=4", "groups would have no effect.*gru"),
        ("--config=ppo --config.model.cell=gru --config.model.r_min=0.9", "r_min would have no"),
        ("--config.data.label_column=kind", "label_column would have no effect"),
        ("--config.data.test_fraction=0.3", "no effect, since there is a test file"),
        ("--config.model.most_tokens=9", "no effect, since model.stride is 0"),
        ("--config=memory --config.memory.name=adding --config.memory.copies=2", "copies would"),
        ("--config.data.test=bundled:JapaneseVowels_TRAIN.ts", "has the same series as"),
        (
            "--config=text --config.data.length=4 "
            "--config.data.train=typo.py --config.data.test=typo.py",
            "same text",
        ),
        ("--config.data.time_format=dd/mm", "time_format is 'dd/mm'"),
        ("--config=stream --config.model.cell=gru", "not a linear cell with a tracer"),
        ("--config=nothing", r"neither a file nor a shipped config \(.*series, .*vowels\)"),
        ("--config=series", r"config\.data\.train is '', but must be the path"),
        ("--config=typo.py", r"typo\.py.*stpes"),
        ("--config.data.test=~nobody-at-all/a.ts", r"a\.ts: No such file"),
        ("--config.model.max_phase=inf", "max_phase is inf"),
        ("--config.data.test=absent.ts", r"absent\.ts: No such file"),
        ("--config.data.train=typo.py", r"typo\.py, line 1: expected a \.ts header"),
        ("--workdir=typo.py", r"typo\.py cannot be a run folder"),
        ("--workdir=gs://bucket/run", "is a URL"),
        ("vowels", "unexpected argument 'vowels'"),
    ],
)
def test_a_mistake_ends_in_one_line_before_anything_compiles(
    call, tmp_path, caplog, arguments, message
):
    (tmp_path / "typo.py").write_text(
        "from samu_jax.training import series_config\n"
        "def get_config():\n    config = series_config()\n    config.stpes = 1\n    return config\n"
    )
    with jax.log_compiles(), pytest.raises(SystemExit, match=f"^error: .*{message}") as stop:
        call(cli.train_main, *arguments.split())
    assert "\n" not in stop.value.code
    assert "Compiling" not in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["typo.py"]


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "--workdir"), (["--workdir=absent"], "not a run folder")]
)
def test_eval_needs_a_run(call, arguments, message):
    with pytest.raises(SystemExit, match=message):
        call(cli.eval_main, *arguments)


def test_a_shipped_configs_modes_may_stay_when_the_cell_has_none():
    config = changed(training.load_config("ppo_repeat_first"), model__cell="gru")
    unused = unused_by_cell(config)
    refuse_unused(config, unused)
    with pytest.raises(UserError, match="r_min would have no effect"):
        refuse_unused(changed(config, model__r_min=0.8), unused)


def test_processes_join_before_the_config_file_runs(call, tmp_path, monkeypatch):
    (tmp_path / "c.py").write_text("import jax\nraise KeyError(jax.distributed.joined)\n")
    monkeypatch.setattr(jax.distributed, "joined", "too late", raising=False)
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda: setattr(jax.distributed, "joined", "in time")
    )
    with pytest.raises(SystemExit, match="in time"):
        call(cli.train_main, "--config=c.py", "--coordinator=auto")


def test_a_setting_of_none_is_named():
    with pytest.raises(UserError, match=r"config\.optimizer\.clip_norm is None"):
        train(tiny_config(optimizer__clip_norm=None))


def test_help_lists_the_settings(call, capsys):
    with pytest.raises(SystemExit, match="0"):
        call(cli.train_main, "--help")
    assert "--config.model.width=32\n      That of the other layers." in capsys.readouterr().out
