"""Puts the report together, and writes it."""

from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from samu_jax.errors import UserError
from samu_jax.training.config import settings_of
from samu_jax.training.findings import Findings
from samu_jax.training.report.errors import errors_section
from samu_jax.training.report.layers import layer_section
from samu_jax.training.report.learning import curves_section
from samu_jax.training.report.markup import facts, paragraph
from samu_jax.training.run_folder import RunFolder, write_atomically

_OPENING = '<!doctype html>\n<html lang="en" data-made-by="samu-jax">\n'


def check_destination(path: Path) -> None:
    """A report may replace an earlier one, and nothing else."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the report's name {path} must end in .html")
    if not path.parent.is_dir():
        raise UserError(f"the report's folder {path.parent} does not exist")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_OPENING)) != _OPENING.encode():
                raise UserError(
                    f"{path} exists and is not a report; name another, as --report=FILE"
                )


def write_report(
    path: Path, folder: RunFolder, scores: dict[str, Any], flags: str, found: Findings
) -> None:
    """`flags` are those that changed what was scored."""
    config, name = folder.config(), escape(folder.path.resolve().name)
    result = folder.result() or {}
    sizes = {key: result[key] for key in ("parameter_count", "state_bytes") if key in result}
    summary = {"task": config.task, "cell": config.model.cell}
    summary |= ({"scored with": flags} if flags else {}) | scores | sizes
    data = summary.pop("data", result.get("data"))
    if scores["step"] < config.steps:
        summary["step"] = f"{scores['step']:,} of {config.steps:,}"
    headline = (
        (key.replace("_", " ").capitalize(), _shown(value))
        for key, value in flatten_dict(summary, sep=" ").items()
    )
    rows = [row for row in folder.rows() if row["step"] <= scores["step"]]
    settings = settings_of(config)
    layers = paragraph("The model has no recurrent cell to look into.")
    if found.profiles:
        layers = paragraph(f"Measured on {found.profiled_on}.")
        layers += "\n".join(layer_section(*entry) for entry in found.profiles.items())
    page = f"""{_OPENING}<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{name}: samu-jax report</title>
<style>{resources.files(__package__).joinpath("style.css").read_text()}</style>
<h1>{name}</h1>
{facts(headline)}
{_data_section(data) if data else ""}
<h2>Curves</h2>
{curves_section(rows, settings)}
{"<h2>Errors</h2>" + errors_section(found.errors, found.errors_on) if found.errors_on else ""}
<h2>What each cell remembers</h2>
{layers}
<h2>Settings</h2>
<div class="settings">{facts(settings.items())}</div>
</html>
"""
    write_atomically(path, page.encode(errors="replace"))


def _data_section(data: dict[str, Any]) -> str:
    pairs = (
        (key.replace("_", " ").capitalize(), _shown(value) or "none") for key, value in data.items()
    )
    return f"<h2>Data</h2>\n{facts(pairs)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return format(value, {float: ".4g", int: ","}.get(type(value), ""))
