"""Pieces of HTML. Whatever they are given as text stays text."""

import base64
import io
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def facts(pairs: Iterable[tuple[str, Any]]) -> str:
    items = (f"<div><dt>{escape(k)}</dt><dd>{escape(str(v))}</dd></div>" for k, v in pairs)
    return f"<dl>{''.join(items)}</dl>"


def _image(png: bytes, description: str) -> str:
    encoded = base64.b64encode(png).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'


def panel(title: str, caption: str, draw: Callable[[Axes], Any]) -> str:
    """A figure whose labels can still be read at a phone's width."""
    figure, png = Figure(figsize=(3.7, 3.1), dpi=160, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot())
    figure.savefig(png, format="png", dpi="figure")
    words = f"<figcaption><b>{escape(title)}.</b> {escape(caption)}</figcaption>"
    return f"<figure>{_image(png.getvalue(), title)}{words}</figure>"
