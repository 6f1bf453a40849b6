"""The general trace, for models that compute with row numbers. It is tried when the plain trace fails.

The plain trace knows a few indexes by name: an edge's ends and `batch`. Here an index is an integer tensor like any
other, and any dimension may depend on the graph or on computed values.

Terms
-----
row set
    What a dimension counts (`symbols.Rows`): nodes, edges, a list among the inputs, a range, a selection, or the pairs
    of two sets. `rows.RowSets` knows them, and writes the layers that move between them.
grid
    A tensor with any number of such dimensions (`grid.Grid`). It is a matrix with a row for each combination.
rule
    The function that exports one kind of call in this trace, registered with `tracer.rule`. Unlike a handler it sees
    the call's sizes. It may return `NotImplemented`, to leave the call to its handler.
rewrite
    A function in torch that is traced in place of one of PyG's, whose own code branches on values (`rewrites`).

Invariants
----------
- A tensor whose shape depends on the graph has a symbol, even if its values are constant.
- Two row sets meet only where torch needs equal lengths, and the exported model then checks that they are.
- A value reaches Python only as a size, or in a test that guards a `raise`.
"""

from . import (  # noqa: F401
    attention,
    definitions,
    indexing,
    losses,
    making,
    products,
    reductions,
    scattering,
    shapes,
    sorting,
    sparse,
    windows,
)
from .rewrites import REWRITES
from .tracer import GeneralTracer

__all__ = ["REWRITES", "GeneralTracer"]
