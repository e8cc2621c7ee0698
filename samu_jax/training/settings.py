"""What a setting is, and those that tasks share. Each one's line of help is written here alone."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Rule = tuple[str, Callable[[Any], bool]]  # What a setting must be, and the test of that

POSITIVE: Rule = "positive", lambda x: 0 < x < math.inf
NOT_NEGATIVE: Rule = "0 or more", lambda x: 0 <= x < math.inf
TWO_OR_MORE: Rule = "2 or more", lambda x: x >= 2
FRACTION: Rule = "at least 0 and less than 1", lambda x: 0 <= x < 1
PROPORTION: Rule = "from 0 to 1", lambda x: 0 <= x <= 1
CAUSAL: Rule = "false, since this model must not see the future", lambda x: not x


def one_of(*options: Any) -> Rule:
    return " or ".join(map(repr, options)), lambda x: x in options


class Setting(NamedTuple):
    """One entry of a task's config.

    Attributes:
        default: Its type is the setting's. None stands for a float that is unset.
        help: One line, which `--help` prints.
        rule: What a value must be, in words and as a test.
        is_file: Whether it is a path. The file may then move, but a run is tied to its contents.
    """

    default: Any
    help: str
    rule: Rule | None = None
    is_file: bool = False


Settings = Mapping[str, Setting]  # By dotted key


def with_defaults(settings: Settings, defaults: Mapping[str, Any]) -> dict[str, Setting]:
    return {**settings, **{key: settings[key]._replace(default=x) for key, x in defaults.items()}}


# Keywords of our own cells. Each takes those that its entry in `CELLS` lists.
OF_CELLS: Settings = {
    "model.groups": Setting(1, "SAMU's controllers, each for its own share of the modes."),
    "model.control_scale": Setting(
        None, "The bound on SAMU's controls, in place of its own.", NOT_NEGATIVE
    ),
    "model.r_min": Setting(0.0, "The least radius at which the modes of SAMU, RTU and LRU start."),
    "model.r_max": Setting(1.0, "The greatest radius at which they start."),
    "model.max_phase": Setting(2 * math.pi, "The greatest phase at which they start, in radians."),
    "model.gamma": Setting(
        "derived", "The gain of SAMU's and the RTU's writes: derived or learned."
    ),
    "model.activation": Setting(
        "none", "none or relu, on the state of SAMU and the RTU.", one_of("none", "relu")
    ),
    "model.num_blocks": Setting(1, "The blocks of RG-LRU's gates."),
}

OF_EVERY_TASK: Settings = {
    "seed": Setting(
        0,
        "Sets the parameters, the validation split, the order of the data and dropout.",
        ("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32),
    ),
    "steps": Setting(2000, "Updates.", POSITIVE),
    "eval_every": Setting(250, "Updates between validations.", POSITIVE),
    "checkpoint_every": Setting(
        500, "Updates between checkpoints. The last update is always saved.", POSITIVE
    ),
    "init_from": Setting(
        "", "A run's folder, or a RecurrentGemma checkpoint, whose parameters this starts from."
    ),
    "model.cell": Setting(
        "samu",
        "samu, rtu, lru, rglru, mingru, gru, lstm, rnn, none (no memory), or your module:Class.",
    ),
    "model.cell_options": Setting(
        {}, "Further keywords of the cell's class, each as model.cell_options.NAME."
    ),
    "model.state_size": Setting(
        32,
        "The real scalars that one cell carries. A complex mode or an LSTM's unit takes two.",
        POSITIVE,
    ),
    "model.width": Setting(32, "That of the other layers.", POSITIVE),
    **OF_CELLS,
    "model.implementation": Setting("auto", "The scan's back end."),
    "model.dtype": Setting("float32", "float32 or bfloat16. Parameters and states stay float32."),
    "optimizer.learning_rate": Setting(
        1e-2,
        "AdamW's peak rate. It then falls: on a cosine, or in PPO linearly.",
        POSITIVE,
    ),
    "optimizer.final_share": Setting(
        0.01, "The share of its peak at which the rate ends, and stays if steps grows.", PROPORTION
    ),
    "optimizer.b2": Setting(0.999, "The decay of AdamW's mean square of the gradients.", FRACTION),
    "optimizer.weight_decay": Setting(
        0.0, "On every matrix but embeddings, SAMU's directions and RG-LRU's biases.", NOT_NEGATIVE
    ),
    "optimizer.clip_norm": Setting(1.0, "The largest global norm of a gradient.", POSITIVE),
}

OF_SUPERVISED_TASKS: Settings = {
    **OF_EVERY_TASK,
    "batch_size": Setting(32, "Sequences in an update, over all devices.", POSITIVE),
    "accumulate": Setting(
        1, "Splits each update's batch into this many, in turn, to save memory.", POSITIVE
    ),
    "shard": Setting(
        False, "Each device holds only its share of the parameters and the optimiser."
    ),
    "keep_best": Setting(
        False, "The run's model is the one that validates best, and not the last update's."
    ),
    "optimizer.warmup_fraction": Setting(
        0.1, "The share of the updates over which the rate rises.", FRACTION
    ),
}

DEEP: Settings = {
    "model.layers": Setting(2, "Residual layers.", POSITIVE),
    "model.dropout": Setting(
        0.0, "The share of each layer's outputs that training drops.", FRACTION
    ),
}
HAWK: Settings = {
    **DEEP,
    "model.expansion": Setting(2.0, "The MLP's width, in multiples of model.width.", POSITIVE),
    "model.remat": Setting(False, "Recomputes each layer in the backward pass, to save memory."),
    "model.blocks": Setting(
        "recurrent", "The layers' kinds, repeated: recurrent or attention, with commas between."
    ),
    "model.window": Setting(
        0, "How many earlier tokens attention sees; with 0, all.", NOT_NEGATIVE
    ),
    "model.heads": Setting(
        1, "Of attention's queries. They share their keys and values.", POSITIVE
    ),
}
FORWARD: Settings = {
    "model.bidirectional": Setting(
        False, "Also scans backwards. Only the task series may.", CAUSAL
    ),
}
CREDIT: Settings = {
    "credit": Setting(
        "backprop",
        "backprop, or real_time for traces that reach back beyond an update.",
        one_of("backprop", "real_time"),
    ),
}
