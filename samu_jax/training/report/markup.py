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


def image(png: bytes, description: str) -> str:
    encoded = base64.b64encode(png).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'


def panel(title: str, caption: str, draw: Callable[[Axes], Any], width: float = 3.7) -> str:
    figure, png = Figure(figsize=(width, 3.1), layout="constrained"), io.BytesIO()
    draw(figure.add_subplot())
    figure.savefig(png, format="png", dpi=150)
    words = f"<figcaption><b>{escape(title)}.</b> {escape(caption)}</figcaption>"
    return f"<figure>{image(png.getvalue(), title)}{words}</figure>"
