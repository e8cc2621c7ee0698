"""Brings an older run folder's config and record up to date, without changing what they mean."""

from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

_OF_ATTENTION = {"model.blocks": "recurrent", "model.window": 0, "model.heads": 1}

# By task and dotted key
_ADDED_IN_FORMAT_3: dict[str, dict[str, Any]] = {
    "series": {
        "data.group_column": "",
        "data.channel_columns": "",
        "data.time_format": "auto",
        "data.labels_per": "auto",
        "data.unlabelled": "auto",
        "data.vocabulary": 0,
        "model.filters": 0,
        "model.own_scale": False,
        "model.crop": 0.0,
    },
    "memory": _OF_ATTENTION | {"memory.examples": 512},
    "text": _OF_ATTENTION
    | {
        "model.tied": False,
        "model.logit_cap": 0.0,
        "data.validation": "",
        "data.tokenizer": "",
        "data.vocabulary": 0,
    },
    "ppo": {"model.encoder": "dense", "total_steps": 1_000_000},
}

# Values that the shipped configs first gave these settings in format 3
NEW_DEFAULTS: dict[str, tuple] = {
    "model.activation": ("none",),
    "model.filters": (6144,),
    "model.own_scale": (True,),
    "model.crop": (0.1,),
}
_OF_TEXT: dict[str, tuple] = {
    "steps": (4000,),
    "model.layers": (3,),
    "model.dropout": (0.1,),
    "optimizer.weight_decay": (0.5,),
}
_OF_PPO: dict[str, tuple] = {
    "steps": (0,),
    "ppo.rollout": (0,),
    # Those of `ppo_long_memory`
    "eval_every": (250,),
    "checkpoint_every": (250,),
    "env.count": (16,),
    "model.state_size": (256,),
    "model.r_min": (0.0,),
    "model.r_max": (1.0,),
    "ppo.discount": (0.5,),
    "ppo.entropy_weight": (0.001,),
}
SHIPPED_TOTAL_STEPS = 1_000_000, 7_000_000
NEW_DEFAULTS_BY_TASK = {"text": _OF_TEXT, "ppo": _OF_PPO}


def from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    """Format 2 added tables, a test split and the convolutional encoder to the task "series"."""
    data = dict(
        test_fraction=0.2 if config["data"]["test"] else 0.0,  # It is unused beside a test file.
        differences=False,
        series_column="",
        time_column="",
        label_column="",
        ignore_columns="",
        target="auto",
        label_case="auto",
        decimal="auto",
        time_axis=0,
    )
    model = dict(stride=0, most_tokens=128)
    return config | {"data": data | config["data"], "model": model | config["model"]}


def from_format_2(config: dict[str, Any]) -> dict[str, Any]:
    """Gives each setting that format 3 added the value under which the run was made."""
    added = {
        "init_from": "",
        "optimizer.final_share": 0.01,
        "optimizer.b2": 0.999,
        "model.cell_options": {},
        "model.activation": "relu",
    } | _ADDED_IN_FORMAT_3.get(config["task"], {})
    if config["task"] != "ppo":
        added |= {"keep_best": False, "accumulate": 1, "shard": False}
    return unflatten_dict(added | flatten_dict(config, sep="."), sep=".")


def record_from_format_2(record: dict[str, Any]) -> dict[str, Any]:
    """Its splits took no notice of equal series, nor its agents of masks and starts."""
    return {
        "keeps_equal_series_together": False,
        "obeys_masks": False,
        "sees_starts": False,
        "began_in_format": 2,
    } | record
