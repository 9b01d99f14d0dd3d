"""A scene as DOT or Mermaid, for other programs to lay out. Users' text is only ever a quoted label."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from nnspec.diagnostics import printable
from nnspec.diagram.figure import Figure
from nnspec.diagram.layout.cards import colours
from nnspec.diagram.layout.piece import Direction, wire_colour
from nnspec.diagram.scene import Node, Wire, leaves, walk
from nnspec.diagram.typeface import FONT
from nnspec.diagram.wording import TIMES, counted

_FLOWS = {None: "TB", Direction.DOWN: "TB", Direction.RIGHT: "LR", Direction.UP: "BT"}


def _lines(node: Node) -> list[str]:
    heading = counted(node.heading, node.times)
    details = () if node.children else (node.detail,)
    return [printable(line) for line in (heading, *details, node.cost, *node.notes) if line]


def _edges(nodes: Sequence[Node]) -> Iterator[tuple[str, str, str, Wire]]:
    made = {value: (node.key, shape) for node in leaves(nodes) for value, shape in node.outputs.items()}
    for node in leaves(nodes):
        for value, wire in node.inputs.items():
            yield made[value][0], node.key, made[value][1], wire


def to_dot(figure: Figure) -> str:
    import graphviz

    nodes, theme = figure.layer_view.nodes, figure.options.theme
    ids = {node.key: f"n{index}" for index, node in enumerate(walk(nodes))}

    def label(*lines: str) -> Any:
        # Graphviz reads entities even in plain strings.
        quoted = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines if line)
        return graphviz.nohtml("\\n".join(quoted))

    def add(graph: Any, members: Sequence[Node]) -> None:
        for node in members:
            if node.children:
                with graph.subgraph(name=f"cluster_{ids[node.key]}") as cluster:
                    cluster.attr(
                        label=label(*_lines(node)), labeljust="l", style="rounded", color=theme.tint(0.5)
                    )
                    add(cluster, node.children)
            else:
                fill, edge = colours(node, theme)
                graph.node(ids[node.key], label(*_lines(node)), fillcolor=fill, color=edge)

    font = {"fontname": FONT, "fontcolor": theme.ink, "fontsize": "10"}
    title = label(figure.graph.name, figure.graph.description, figure.cost, figure.layer_view.remark)
    flow = _FLOWS[figure.options.direction]
    page = font | {"label": title, "labelloc": "t", "rankdir": flow, "ranksep": "0.2", "bgcolor": theme.paper}
    cards = font | {"shape": "box", "style": "rounded,filled", "height": "0.25"}
    dot = graphviz.Digraph(graph_attr=page, node_attr=cards, edge_attr=font | {"arrowsize": "0.6"})
    add(dot, nodes)
    for source, sink, shape, wire in _edges(nodes):
        style = "dashed" if wire >= Wire.LOSS else "solid"
        dot.edge(ids[source], ids[sink], label(shape), color=wire_colour(wire, theme), style=style)
    return str(dot.source)


def to_mermaid(figure: Figure) -> str:
    nodes, theme = figure.layer_view.nodes, figure.options.theme
    ids = {node.key: f"n{index}" for index, node in enumerate(walk(nodes))}

    def label(*lines: str) -> str:
        # Mermaid reads HTML, Markdown and directives in labels, so all but plain characters are numbered.
        coded = (
            re.sub(rf"[^\w ,.{TIMES}]|(?<![^\W_])_|_(?![^\W_])", lambda m: f"#{ord(m[0])};", x) for x in lines
        )
        return f'"{"<br>".join(coded)}"'

    def declare(members: Sequence[Node], indent: str) -> Iterator[str]:
        for node in members:
            if node.children:
                yield f"{indent}subgraph {ids[node.key]}[{label(', '.join(_lines(node)))}]"
                yield from declare(node.children, f"{indent}  ")
                yield f"{indent}end"
            else:
                yield f"{indent}{ids[node.key]}({label(*_lines(node))})"

    lines = [f"flowchart {_FLOWS[figure.options.direction]}", *declare(nodes, "  ")]
    for source, sink, shape, wire in _edges(nodes):
        arrow = {Wire.FLOW: "-->", Wire.SKIP: "==>"}.get(wire, "-.->")
        lines.append(f"  {ids[source]} {arrow}{f'|{label(shape)}|' if shape else ''} {ids[sink]}")
    for node in walk(nodes):
        fill, edge = (theme.tint(0.045), theme.tint(0.5)) if node.children else colours(node, theme)
        lines.append(f"  style {ids[node.key]} fill:{fill},stroke:{edge},color:{theme.ink}")
    return "\n".join(lines) + "\n"
