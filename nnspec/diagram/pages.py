"""Self-contained HTML: a model's interactive page, and the index of many."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from nnspec.diagram import wording
from nnspec.diagram.figure import Figure
from nnspec.diagram.outline import parameter_counts
from nnspec.diagram.scene import Node, walk
from nnspec.diagram.svg import markup, to_svg
from nnspec.diagram.theme import Theme
from nnspec.spec import locate

_ASSETS = Path(__file__).parent
_LONGEST_SOURCE = 400
_INDEX_OPENING = '<article><h1>Diagrams</h1><div class="tiles">'


class Listing(NamedTuple):
    """A spec on the index page."""

    name: str
    caption: str
    svg: str = ""
    files: Sequence[str] = ()
    """The first is where its picture leads."""


def document(title: str, body: str, theme: Theme, script: str = "") -> str:
    """A page that can load nothing, and run no script but its own."""
    from hashlib import sha256

    digest = base64.b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    colours = {name: getattr(theme, name) for name in ("paper", "ink", "faint", "skip", "fault")}
    colours |= {"panel": theme.tint(0.05), "rule": theme.tint(0.22)}
    variables = "".join(f"--{name}:{colour};" for name, colour in colours.items())
    style = (_ASSETS / "page.css").read_text(encoding="utf-8")
    return (
        f'<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{markup(title)}</title>\n<style>:root{{{variables}}}\n{style}</style>\n</head>\n"
        f"<body>\n{body}\n{f'<script>{script}</script>' if script else ''}</body>\n</html>\n"
    )


def facts(rows: Iterable[tuple[str, object]]) -> str:
    items = (
        f"<dt>{markup(name)}</dt><dd>{markup(value)}</dd>" for name, value in rows if value not in ("", None)
    )
    return f"<dl>{''.join(items)}</dl>"


def preformatted(text: str) -> str:
    return "<pre>" + "\n".join(map(markup, text.splitlines())) + "</pre>"


def interactive_page(figure: Figure) -> str:
    nodes = {node.key: node for view in (figure.view, figure.whole_view) for node in walk(view.nodes)}
    counts = parameter_counts(figure.graph)
    cards = (
        f'<section hidden data-key="{markup(key)}">{_details(node, figure, counts)}</section>'
        for key, node in nodes.items()
    )
    faults = "".join(f'<div class="fault">{preformatted(str(error))}</div>' for error in figure.errors)
    body = f"""<div class="viewer">
<nav>
<button id="show-figure" aria-pressed="true">Figure</button>
<button id="show-blocks" aria-pressed="false">Blocks</button>
<button id="open-all">Open all</button>
<button id="close-all">Close all</button>
<button id="zoom-out" aria-label="Zoom out">&minus;</button>
<button id="zoom-in" aria-label="Zoom in">+</button>
<button id="zoom-fit">Fit</button>
</nav>
<main>
<div id="figure">{to_svg(figure.page, interactive=True)}</div>
<div id="blocks" hidden>{to_svg(figure.strip, interactive=True)}</div>
</main>
<aside>
<section><p>Click a layer for its details, and a block to open or close it. Drag to move. Hold Ctrl and
scroll to zoom.</p>{faults}</section>
{"".join(cards)}
</aside>
</div>"""
    script = (_ASSETS / "page.js").read_text(encoding="utf-8")
    return document(figure.graph.name, body, figure.options.theme, script)


def _details(node: Node, figure: Figure, counts: dict[str, int]) -> str:
    heading = f"<h2>{markup(node.heading)}</h2>"
    if not node.modules:
        return heading + facts([("detail", node.detail)])
    module = node.modules[0]
    inside = {inner.path for inner in module.walk()}
    macs = sum(call.macs for path in inside if (call := figure.calls.get(path)))
    arguments = module.layer.given if module.layer else module.params
    rows = [
        ("path", module.path),
        ("copies", f"{len(node.modules):,}, of which this is the first" if len(node.modules) > 1 else ""),
        *((f"in: {port}", value.tensor) for port, value in module.inputs.items()),
        *((f"out: {value.port}" if value.port else "out", value.tensor) for value in module.outputs[:8]),
        ("parameters", f"{counts[module.path]:,}"),
        ("MACs", wording.amount(macs) if macs else ""),
        *arguments.items(),
        *(("note", note) for note in node.notes),
    ]
    place = locate(module.origin)
    start = max(0, (place.column or 1) - 1) if len(place.text) > _LONGEST_SOURCE else 0
    source = place.text[start : start + _LONGEST_SOURCE].strip()
    where = Path(place.file).name + (f":{place.line}" if place.line else "")
    return f"{heading}{facts(rows)}<h3>{markup(where)}</h3>{preformatted(source) if source else ''}"


def index_page(listings: Sequence[Listing], theme: Theme) -> str:
    def tile(listing: Listing) -> str:
        links = [f'<a href="./{quote(name)}">' for name in listing.files]
        picture = f"{links[0]}{listing.svg}</a>" if links else ""
        formats = " ".join(
            f"{link}{markup(Path(name).suffix[1:])}</a>"
            for link, name in zip(links, listing.files, strict=True)
        )
        words = f"<b>{markup(listing.name)}</b> {markup(listing.caption)} {formats}"
        return f"<figure>{picture}<figcaption>{words}</figcaption></figure>"

    tiles = "\n".join(map(tile, listings))
    return document("Diagrams", f"{_INDEX_OPENING}{tiles}</div></article>", theme)


def is_index_page(content: bytes) -> bool:
    return _INDEX_OPENING.encode() in content
