"""Turns the Graph into a scene with every block open and the repeats folded."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from string import ascii_uppercase

from nnspec.diagnostics import Diagnostic, printable
from nnspec.diagram import wording
from nnspec.diagram.copies import Copies
from nnspec.diagram.scene import Node, Wire, enclose
from nnspec.graph import Graph, Module, Tensor, Trait, Value
from nnspec.graph.recipe import LossTerm, Target

_SIGNS = {Trait.SUM: "+", Trait.PRODUCT: wording.TIMES}


def outline(graph: Graph, diagnostics: Sequence[Diagnostic] = ()) -> list[Node]:
    return _Outliner(graph, diagnostics).nodes()


def parameter_counts(graph: Graph) -> Counter[str]:
    """By the path of each module, with all that it holds."""
    counts: Counter[str] = Counter()
    for parameter in graph.parameters.values():
        counts[parameter.module] += parameter.elements
    for module in reversed(list(graph.modules.values())):
        counts[module.path] += sum(counts[child.path] for child in module.children)
    return counts


class _Outliner:
    def __init__(self, graph: Graph, diagnostics: Sequence[Diagnostic]) -> None:
        self.graph = graph
        self.counts = parameter_counts(graph)
        self.results = {call.path: list(call.outputs.values()) for call in graph.calls}
        self.faults = {d.layer: d.message for d in reversed(diagnostics) if d.severity == "error"}
        self.notes: dict[str, list[str]] = defaultdict(list)
        self.badges: dict[str, str] = {}
        self._mark_shared_weights()
        remarks = {
            path: (tuple(self.notes.get(path, ())), self.badges.get(path), self.faults.get(path))
            for path in (*self.notes, *self.badges, *self.faults)
            if path is not None
        }
        self.copies = Copies(graph, self.results, remarks)
        self.stand_ins: dict[Value, Value] = {}
        """What a folded copy gives is drawn as coming from the first."""
        self.made = set(graph.inputs.values())
        self.last: Value | None = next(iter(graph.inputs.values()), None)

    def nodes(self) -> list[Node]:
        waiting = {value: self._input(name, value) for name, value in self.graph.inputs.items()}
        nodes: list[Node] = []
        for node in (*self._children([self.graph.root], ""), *self._ends()):
            # An input stands just before its first reader, and so in the same column.
            nodes += [waiting.pop(value) for value in node.inputs if value in waiting]
            nodes.append(node)
        return [*waiting.values(), *nodes]

    def _mark_shared_weights(self) -> None:
        letters: dict[str, str] = {}

        def share(path: str, owner: str, note: str) -> None:
            letter = letters.setdefault(owner, self.badges.get(owner) or ascii_uppercase[len(letters) % 26])
            self.badges[owner] = letter
            self.badges.setdefault(path, letter)
            self.notes[path].append(note)

        def visit(module: Module) -> None:
            if module.owner != module.path and module.kind != "repeat":
                share(module.path, module.owner, f"same weights as {module.owner}")
            else:
                for child in module.children:
                    visit(child)

        visit(self.graph.root)
        for parameter in self.graph.parameters.values():
            if tied := self.graph.parameters.get(parameter.tied_to or ""):
                share(
                    parameter.module, tied.module, f"{parameter.path.rpartition('.')[2]} tied to {tied.path}"
                )

    def _children(self, parents: Sequence[Module], prefix: str) -> Iterator[Node]:
        """The nodes within parents that are all drawn as one. A repeat has no frame of its own."""
        siblings = parents[0].children
        for run in self.copies.runs(parents[0]):
            first, last = siblings[run[0]], siblings[run[-1]]
            rows = [parent.children[run.start : run.stop] for parent in parents]
            if first.kind == "repeat" and len(run) == 1 and first.path not in self.badges:
                yield from self._children([row[0] for row in rows], f"{prefix}{first.name}.")
                continue
            name = prefix + wording.names(first.name, last.name)
            if prefix and len(run) == len(siblings):
                name = prefix[:-1]
            yield self._node(rows, "" if name[0].isdigit() else name)
            for given, drawn in zip(last.outputs, first.outputs, strict=True) if len(run) > 1 else ():
                self.stand_ins[given] = self._drawn(drawn)

    def _node(self, rows: Sequence[Sequence[Module]], name: str) -> Node:
        """Each row is a run of copies, and there is a row for each copy of what is around them."""
        copies = [copy for row in rows for copy in row]
        first = copies[0]
        frozen = ["frozen"] if first.frozen and self.counts[first.path] else []
        node = Node(
            key=first.path,
            role="block",
            title=printable(first.type).strip() or "?",
            name=name,
            detail=wording.arguments(copies),
            cost=self._cost(rows),
            times=len(rows[0]),
            notes=(*self.notes.get(first.path, ()), *frozen),
            badge=self.badges.get(first.path, ""),
            modules=tuple(copies),
        )
        if first.path in self.faults:
            node = node._replace(role="fault", notes=(self.faults[first.path],))
        if first.kind == "layer" or (not first.children and node.role == "fault"):
            return self._layer(node)
        last_shapes = {
            value: wording.shapes([row[-1].outputs[index] for row in rows])
            for index, value in enumerate(first.outputs)
        }
        children = list(self._children(copies, ""))
        node = node._replace(outputs={self._drawn(value): text for value, text in last_shapes.items()})
        return _without_wrapper(enclose(node, children))

    def _layer(self, node: Node) -> Node:
        first = node.modules[0]
        inputs = self._reads(first.inputs.values(), Wire.FLOW)
        if first.layer is None or first.path not in self.results:
            # What it reads may be unknown too, so a dotted line only keeps the spec's order.
            inputs = inputs or ({self.last: Wire.UNKNOWN} if self.last else {})
            self.last = Value(Tensor(()), first.path)
            self.made.add(self.last)
            role = node.role if node.role == "fault" else "unknown"
            return node._replace(role=role, inputs=inputs, outputs={self.last: ""})
        made = zip(*(self.results[copy.path] for copy in node.modules), strict=False)
        outputs = {values[0]: wording.shapes(values) for values in made}
        self.last = next(iter(outputs))
        self.made.update(outputs)
        return node._replace(
            role="fault" if node.role == "fault" else "layer",
            family=first.layer.family,
            sign=next((sign for trait, sign in _SIGNS.items() if trait in first.layer.traits), ""),
            inputs=inputs,
            outputs=outputs,
            keeps_shape=bool(inputs) and all(self._keeps_shape(copy) for copy in node.modules),
        )

    def _keeps_shape(self, copy: Module) -> bool:
        values = [*copy.inputs.values()][:1] + self.results[copy.path]
        return len({value.shape for value in values}) == 1

    def _cost(self, rows: Sequence[Sequence[Module]]) -> str:
        counts = [[self.counts[copy.path] for copy in row] for row in rows]
        if not any(map(any, counts)):
            return ""
        if len(rows[0]) > 1 and all(len(set(row)) == 1 for row in counts):
            return f"{wording.spread(wording.amount(row[0]) for row in counts)} each"
        total = wording.spread(wording.amount(sum(row)) for row in counts)
        return f"{total} in all" if len(rows[0]) > 1 else total

    def _drawn(self, value: Value) -> Value:
        while value in self.stand_ins:
            value = self.stand_ins[value]
        return value

    def _reads(self, values: Iterable[Value], wire: Wire) -> dict[Value, Wire]:
        """In a faulty spec, some may come from a layer that the tree lacks."""
        return {value: wire for value in map(self._drawn, values) if value in self.made}

    def _input(self, name: str, value: Value) -> Node:
        kind = "" if value.tensor.dtype == "float32" else f", {value.tensor.dtype}"
        shape = wording.shapes([value]) + kind
        return Node(f"input:{name}", "input", "", name, shape, outputs={value: ""})

    def _ends(self) -> Iterator[Node]:
        """The outputs, then the losses. A loss on an output hangs from that output's node."""
        shown: dict[Value, Value] = {}
        for name, value in self.graph.outputs.items():
            shown[value] = Value(value.tensor, name)
            label = name if len(self.graph.outputs) > 1 else "output"
            inputs = self._reads([value], Wire.FLOW)
            self.made.add(shown[value])
            shape = wording.shapes([shown[value]])
            yield Node(
                f"output:{name}", "output", "", label, shape, inputs=inputs, outputs={shown[value]: ""}
            )
        for index, term in enumerate(self.graph.recipe.losses):
            # A line from the input would run down the whole page, where a word will do.
            wired = isinstance(term.target, Value) and term.target not in self.graph.forward_inputs.values()
            values = (*term.inputs, term.target) if wired else term.inputs
            read = self._reads((shown.get(v, v) for v in values if isinstance(v, Value)), Wire.LOSS)
            name = term.name if len(self.graph.recipe.losses) > 1 and term.name != term.loss.type else ""
            yield Node(f"loss:{index}", "loss", term.loss.type, name, _loss_detail(term), inputs=read)


def _without_wrapper(block: Node) -> Node:
    """Of two frames around the same layers, one that only lists them goes."""

    def only_lists(node: Node) -> bool:
        is_plain = node.role == "block" and node.times == 1 and not (node.badge or node.notes)
        return is_plain and node.modules[0].kind != "block"

    if len(block.children) != 1 or not (inner := block.children[0]).children:
        return block
    if only_lists(inner):
        return block._replace(children=inner.children)
    return (
        inner._replace(name=".".join(filter(None, (block.name, inner.name)))) if only_lists(block) else block
    )


def _loss_detail(term: LossTerm) -> str:
    phrases = [value] if isinstance(value := getattr(term.loss, "value", None), str) else []
    if term.target is not None:
        phrases.append(
            f"against {term.target.field if isinstance(term.target, Target) else term.target.name}"
        )
    if term.scale != 1:
        phrases.append(f"scale {term.scale:g}")
    return ", ".join(phrases)
