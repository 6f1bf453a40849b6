"""What the tracer knows about a tensor that depends on the model's inputs. Any other tensor is a constant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


class Unsupported(Exception):
    """Why an operation cannot be exported. The tracer adds the place."""


class Reported(Unsupported):
    """The refusal of an earlier call that the operation depends on. It has its own place already."""


def require(condition: Any, why: str) -> None:
    if not condition:
        raise Unsupported(why)


@dataclass(frozen=True)
class Rows:
    """What a matrix has a row for. `name` is a node type, or a list of edges.

    The general trace also has the rows of an input that is a `list`, those that a layer `made`, and a `fixed` number.
    """

    kind: Literal["nodes", "edges", "graphs", "all", "list", "made", "fixed"]
    name: str = ""

    def __str__(self) -> str:
        if self.kind in ("list", "made", "fixed"):
            return {"list": f"the rows of `{self.name}`", "made": "chosen rows", "fixed": f"{self.name} rows"}[
                self.kind
            ]
        return f"{self.kind} of `{self.name}`" if self.name else self.kind


GRAPHS = Rows("graphs")
#: One row for the whole input.
ALL = Rows("all")


@dataclass(frozen=True, eq=False)
class Matrix:
    """A tensor whose dimension `axis` counts `rows`. Its other dimensions, flattened, are `columns`.

    `columns` indexes the concatenated columns of `sources`, which are layers with their widths. So reshaping, slicing
    and joining write no layer until a value is needed. Without an `axis` the whole tensor is the only row.
    """

    rows: Rows
    axis: int | None
    sources: tuple[tuple[str, int], ...]
    columns: NDArray[np.int64]

    @staticmethod
    def of(name: str, rows: Rows, axis: int | None, width: int) -> "Matrix":
        return Matrix(rows, axis, ((name, width),), np.arange(width))

    @property
    def width(self) -> int:
        return len(self.columns)

    def choose(self, positions: Any, axis: int | None = 0) -> "Matrix":
        return replace(self, axis=axis, columns=self.columns[np.asarray(positions).flatten()])


@dataclass(frozen=True)
class Edges:
    """An `edge_index`. If it is flipped, its first row holds the targets of the list `name`."""

    name: str
    sources: Rows
    targets: Rows
    is_flipped: bool = False

    @property
    def rows(self) -> Rows:
        return Rows("edges", self.name)

    def end(self, row: int) -> "Index":
        is_target = bool(row) != self.is_flipped
        side, nodes = ("target", self.targets) if is_target else ("source", self.sources)
        return Index((Step(side, self.rows, nodes),))


@dataclass(frozen=True)
class Step:
    side: str
    domain: Rows
    range: Rows

    def options(self) -> dict[str, Any]:
        edges = {"edges": self.domain.name} if self.domain.kind == "edges" and self.side != "all" else {}
        return {"side": self.side, **edges}


@dataclass(frozen=True)
class Index:
    """Row numbers, such as one end of each edge or each node's graph, or one looked up in another."""

    steps: tuple[Step, ...]

    @property
    def is_batch(self) -> bool:
        return [step.side for step in self.steps] == ["graph"]


@dataclass(frozen=True)
class Largest:
    """What `topk` found in each row of a matrix: the `values`, their `indices`, or a `mask` of them."""

    part: Literal["values", "indices", "mask"]
    of: Matrix
    k: int


class Composite:
    """A symbol of the general trace that has several dimensions of rows."""

    def lengths(self) -> Mapping[int, Any]:
        """Returns the tree that computes the length of each."""
        raise NotImplementedError


@dataclass(frozen=True)
class Unexportable:
    """The result of a call that cannot be exported. It is an error only if the output depends on it."""

    message: str
    #: Whether the tensor counts the graphs of the batch, and so may be read as a size.
    is_size: bool = False
    #: Whether even its length depends on the graph's values.
    is_selection: bool = False
    #: If the tensor is one number that follows from the graph's sizes, the tree that computes that number.
    number: Any = None
    #: If the tensor is a vector whose length follows from the graph's sizes, the tree that computes that length.
    length: Any = None
    #: The messages of further calls that it depends on, and that cannot be exported either.
    others: tuple[str, ...] = ()


def report(symbols: list[Unexportable]) -> str:
    """Returns one message for all the calls that `symbols` depend on."""
    return "\n".join(dict.fromkeys(message for own in symbols for message in (own.message, *own.others)))


Symbol = Matrix | Edges | Index | Largest | Composite | Unexportable
