"""Row sets: how many rows each has, and the layers that number them and move values between them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from ..conditions import Conditions
from ..pointwise import rounded
from ..recorder import Recorder, batch_of
from ..sizes import Size, Tree, is_call, measures_in, size_of, tree_of_call
from ..symbols import ALL, GRAPHS, Matrix, Reported, Rows, require

#: The measures that only the running model can take: a number that it computes, and the rows of a set that it makes.
RUN_TIME = ("number", "rows")


def fixed(count: int) -> Rows:
    return ALL if count == 1 else Rows("fixed", str(count))


def is_fixed(rows: Rows) -> bool:
    return rows.kind in ("fixed", "all")


def _floor_quotient(a: Any, b: Any) -> Any:
    return ["floor", ["div", a, b]]


#: The functions of sizes that an `Expression` lacks.
_SPELLED: dict[str, Any] = {
    "floordiv": _floor_quotient,
    "mod": lambda a, b: ["sub", a, ["mul", _floor_quotient(a, b), b]],
    "ceil": lambda x: ["sub", 0, ["floor", ["sub", 0, x]]],
    "trunc": lambda x: ["where", ["less", x, 0], _SPELLED["ceil"](x), ["floor", x]],
    "round": rounded,
    "log2": lambda x: ["div", ["log", x], float(np.log(2))],
    "log10": lambda x: ["div", ["log", x], float(np.log(10))],
    "greater": lambda a, b: ["less", b, a],
    "less_equal": lambda a, b: ["equal", ["less", b, a], 0],
    "greater_equal": lambda a, b: ["equal", ["less", a, b], 0],
    "not_equal": lambda a, b: ["equal", ["equal", a, b], 0],
}


def is_run_time(tree: Tree) -> bool:
    return any(measure[0] in RUN_TIME for measure in measures_in(tree))


class RowSets:
    def __init__(self, recorder: Recorder, conditions: Conditions, counts: dict[Rows, int], tracer: Any) -> None:
        self.recorder, self.conditions, self._tracer = recorder, conditions, tracer
        #: The number of rows that each set has in the example.
        self.counts = counts
        #: The outer and the inner set of each set of pairs.
        self.factors: dict[Rows, tuple[Rows, Rows]] = {}
        #: The length of each set that was made to have it.
        self.trees: dict[Rows, Tree] = {}
        #: The set that a layer's values are row numbers of, where that is known.
        self.numbered: dict[str, Rows] = {}
        #: The value of each layer that has the same in every row.
        self.filled: dict[str, float] = {}
        #: The fields that tell the number of graphs.
        self.batches: list[str] = []

    def count(self, rows: Rows) -> int:
        if rows in self.factors:
            return self.count(self.factors[rows][0]) * self.count(self.factors[rows][1])
        return int(rows.name or 1) if is_fixed(rows) else self.counts.get(rows, 1)

    def tree(self, rows: Rows) -> Tree:
        if is_fixed(rows):
            return self.count(rows)
        if rows in self.factors:
            outer, inner = map(self.tree, self.factors[rows])
            return (
                outer * inner
                if isinstance(outer, int) and isinstance(inner, int)
                else tree_of_call("mul", outer, inner)
            )
        if rows in self.trees:
            return self.trees[rows]
        is_given = rows.kind in ("nodes", "graphs") or (rows.kind == "edges" and self._is_edited_input(rows.name))
        return self._tracer.count_of_given(rows) if is_given else ("rows", rows.kind, rows.name)

    def _is_edited_input(self, name: str) -> bool:
        layer = self.recorder.layers.get(name)
        return not layer or layer["type"] != "edge_list" and self._is_edited_input(layer.get("edges", "edge_index"))

    def size(self, rows: Rows) -> Any:
        tree = self.tree(rows)
        return tree if isinstance(tree, int) else size_of(self.conditions, tree, self.count(rows))

    def of_size(self, size: Any) -> Rows:
        """Returns a set with `size` rows."""
        return self._of_tree(size.tree, size.value) if isinstance(size, Size) else fixed(int(size))

    def _known(self, tree: Tree) -> Rows | None:
        if isinstance(tree, int):
            return fixed(tree)
        if known := next((rows for rows in self.counts if self.tree(rows) == tree), None):
            return known
        parts = [self._known(part) for part in tree[1:]] if is_call(tree) and tree[0] == "mul" else [None]
        return self.product([own for own in parts if own]) if all(parts) else None

    def _of_tree(self, tree: Tree, count: int) -> Rows:
        if known := self._known(tree):
            return known
        rows = self.repeated(self.number(tree), count).rows
        self.trees[rows] = tree
        return rows

    def product(self, sets: Sequence[Rows]) -> Rows:
        """Returns the set with a row for each combination. The last of `sets` varies fastest."""

        def paired(outer: Rows, inner: Rows) -> Rows:
            if ALL in (outer, inner):
                return inner if outer == ALL else outer
            rows = Rows("edges", self.recorder.add("all_pairs", [self.like(inner), self.like(outer)]))
            self.factors[rows] = (outer, inner)
            return rows

        return reduce(paired, sets, ALL)

    def atoms(self, rows: Rows) -> list[Rows]:
        return [own for factor in self.factors[rows] for own in self.atoms(factor)] if rows in self.factors else [rows]

    def layer(self, kind: str, inputs: Sequence[Matrix], rows: Rows, width: int = 1, /, **options: Any) -> Matrix:
        return Matrix.of(self.recorder.add(kind, map(self.recorder.name_of, inputs), **options), rows, 0, width)

    def position(self, rows: Rows) -> Matrix:
        """Returns each row's own number."""
        if rows.kind in ("list", "made"):
            name = self.recorder.add("RowNumber", [rows.name])
        elif is_fixed(rows):
            name = self.recorder.add("Position", rows="fixed", count=self.count(rows))
        else:
            options = {"nodes": {"node_type": rows.name}, "edges": {"edges": rows.name}, "graphs": {}}[rows.kind]
            name = self.recorder.add("Position", rows=rows.kind, **options)
            self.recorder.implied[name] += self.batches if rows == GRAPHS else []
        self.numbered[name] = rows
        return Matrix.of(name, rows, 0, 1)

    def like(self, rows: Rows) -> str:
        """Returns the name of a layer that has these rows."""
        return self.position(rows).sources[0][0]

    def exact(self, tree: Any, *inputs: Matrix) -> Matrix:
        with self.recorder.exactly():
            return self.recorder.expression(tree, *inputs)

    def number(self, tree: Tree) -> Matrix:
        """Returns the value of a size, in one row."""
        inputs: list[Matrix] = []

        def spelled(own: Tree) -> Any:
            if not isinstance(own, tuple):
                return own
            if is_call(own) and is_run_time(own):
                arguments = [spelled(argument) for argument in own[1:]]
                return _SPELLED[own[0]](*arguments) if own[0] in _SPELLED else [own[0], *arguments]
            inputs.append(self._measure(own))
            return f"${len(inputs) - 1}"

        if not isinstance(tree, tuple):
            return self.exact(["add", "$0", tree], self.position(ALL))
        expression = spelled(tree)
        return inputs[0] if expression == "$0" else self.exact(expression, *inputs)

    def _measure(self, tree: Tree) -> Matrix:
        if tree[0] == "number":
            return Matrix.of(tree[1], ALL, None, 1)
        if tree[0] == "rows":
            ones = self.exact(["less", -1, "$0"], self.position(Rows(*tree[1:])))
            return self.exact("$0", self.layer("Scatter", [ones], ALL, reduce="sum", side="all"))
        if any(own[0] == "unknown" for own in measures_in(tree)):
            raise Reported(next(own[1] for own in measures_in(tree) if own[0] == "unknown"))
        name = self.recorder.add("Size", expression=tree)
        self.recorder.implied[name] = self._tracer.fields_for(tree)
        return Matrix.of(name, ALL, None, 1)

    def constant(self, value: float) -> Matrix:
        row = self.recorder.parameter(torch.tensor([float(value)]))
        self.filled[row.sources[0][0]] = value
        return row

    def value_of(self, x: Matrix) -> float | None:
        """Returns the number that all of `x` holds, if that is known."""
        values = {self.filled.get(name) for name, _ in x.sources}
        return values.pop() if len(values) == 1 else None

    def _moved(self, kind: str, x: Matrix, others: Sequence[Matrix], rows: Rows, **options: Any) -> Matrix:
        """Applies a layer that copies rows to just the columns that `x` has, however often it repeats them."""
        columns, places = np.unique(x.columns, return_inverse=True)
        distinct = Matrix(x.rows, 0, x.sources, columns)
        result = self.layer(kind, [distinct, *others], rows, len(columns), **options)
        before, after = self.recorder.name_of(distinct), result.sources[0][0]
        self.numbered |= {after: self.numbered[before]} if before in self.numbered else {}
        self.filled |= {after: self.filled[before]} if before in self.filled else {}
        return result.choose(places)

    def is_position(self, x: Matrix, rows: Rows) -> bool:
        """Whether `x` is known to hold 0, 1, 2 and so on, for each of `rows`."""
        layers = [self.recorder.layers.get(name, {}) for name, _ in x.sources]
        return (x.rows, x.width) == (rows, 1) and all(own.get("type") in ("Position", "RowNumber") for own in layers)

    def take(self, x: Matrix, numbers: Matrix) -> Matrix:
        if self.is_position(numbers, x.rows):
            return x
        if self.is_position(x, x.rows) and self.numbered.get(self.recorder.name_of(numbers)) == x.rows:
            return numbers
        return self._moved("Take", x, [numbers], numbers.rows)

    def broadcast(self, row: Matrix, rows: Rows) -> Matrix:
        return row if rows == ALL else self._moved("Broadcast", row, [self.position(rows)], rows)

    def aligned(self, x: Matrix, rows: Rows) -> Matrix:
        return x if x.rows == rows else self._moved("Align", x, [self.position(rows)], rows)

    def require_equal(self, a: Rows, b: Rows) -> None:
        """Makes the exported model check that two sets have as many rows."""
        require(self.count(a) == self.count(b), f"it pairs {a} with {b}")
        are_given = all(own.kind in ("nodes", "edges", "graphs") and not is_run_time(self.tree(own)) for own in (a, b))
        kinds = {own.kind for own in (a, b) if own not in self.factors}
        require(not are_given or len(kinds) < 2, f"it mixes {' with '.join(sorted(map(str, (a, b))))}")
        trees = sorted((self.tree(a), self.tree(b)), key=lambda tree: isinstance(tree, int))
        if isinstance(trees[0], tuple):
            self.conditions.require(("equal", *trees))

    def scatter(self, x: Matrix, numbers: Matrix, rows: Rows, how: str) -> Matrix:
        return self.layer("ScatterInto", [x, numbers, self.position(rows)], rows, x.width, reduce=how)

    def repeated(self, counts: Matrix, total: int) -> Matrix:
        """Returns the numbers of the rows of `counts`, each as often as it says. The example has `total` of them."""
        name = self.recorder.add("Repeat", [self.recorder.name_of(counts)])
        rows = Rows("made", name)
        self.counts.setdefault(rows, total)
        self.numbered[name] = counts.rows
        return Matrix.of(name, rows, 0, 1)

    def stacked(self, parts: Sequence[Matrix]) -> Matrix:
        if len(parts) == 1:
            return parts[0]
        name = self.recorder.add("Stack", map(self.recorder.name_of, parts))
        rows, trees = Rows("made", name), [self.tree(part.rows) for part in parts]
        self.counts.setdefault(rows, sum(self.count(part.rows) for part in parts))
        if moving := [tree for tree in trees if isinstance(tree, tuple)]:
            whole = reduce(lambda a, b: tree_of_call("add", a, b), moving) if len(moving) <= 4 else None
            constant = sum(tree for tree in trees if isinstance(tree, int))
            self.trees |= {rows: tree_of_call("add", whole, constant)} if whole else {}
            return Matrix.of(name, rows, 0, parts[0].width)
        return self.aligned(Matrix.of(name, rows, 0, parts[0].width), fixed(sum(trees)))

    def _up(self, x: Matrix, pairs: Rows, side: str) -> Matrix:
        return self._moved("Gather", x, [], pairs, side=side, edges=pairs.name)

    def projection(self, sets: Sequence[Rows], slots: Sequence[int]) -> Matrix:
        """Returns, for each combination of `sets`, the number of the combination of those at `slots`."""
        if list(slots) == list(range(len(slots))):
            first, numbers = len(slots), self.position(self.product(sets[: len(slots)]))
        elif len(slots) > 1:
            outer, inner = self.projection(sets, slots[:-1]), self.projection(sets, slots[-1:])
            return self.combined([(outer, ALL), (inner, sets[slots[-1]])])
        else:
            first, numbers = slots[0] + 1, self.position(sets[slots[0]])
            numbers = self._spread(numbers, sets[:first], "source")
        for end in range(first + 1, len(sets) + 1):
            numbers = self._spread(numbers, sets[:end], "target")
        return numbers

    def _spread(self, x: Matrix, sets: Sequence[Rows], side: str) -> Matrix:
        rows = self.product(sets)
        return x if x.rows == rows else self.broadcast(x, rows) if x.rows == ALL else self._up(x, rows, side)

    def combined(self, coordinates: Sequence[tuple[Matrix, Rows]]) -> Matrix:
        """Returns the number of a combination, from its number in each set."""
        total = coordinates[0][0]
        for numbers, rows in coordinates[1:]:
            total = self.exact(["add", ["mul", "$0", "$1"], "$2"], total, self.number(self.tree(rows)), numbers)
        return total

    def note_batch(self, nodes: Rows) -> Matrix:
        """Returns the input `batch` as numbers."""
        self.batches.append(batch_of(nodes))
        numbers = self._moved("Gather", self.position(GRAPHS), [], nodes, side="graph", node_type=nodes.name)
        self.recorder.implied[numbers.sources[0][0]].append(batch_of(nodes))
        return numbers

    def require(self, test: Matrix, message: str) -> None:
        """Makes the exported model refuse inputs for which a value of `test` is zero."""
        self.recorder.add("Require", [self.recorder.name_of(test)], message=message)
