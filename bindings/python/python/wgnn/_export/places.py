"""Where in the user's code something happens."""

import ast
import inspect
import linecache
import re
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import torch
import torch_geometric
from torch_geometric.nn import HypergraphConv

TORCH, PYG, WGNN = (
    f"{Path(file).parent}/" for file in (torch.__file__, torch_geometric.__file__, Path(__file__).parent)
)
#: PyG and torch.fx generate code of their own.
GENERATED = ("_propagate", "_edge_updater", "sequential_", "<eval_with_key>")
#: `HypergraphConv` counts hyperedges by the largest index, and no further one would reach a node.
COUNTS_HYPEREDGES = (inspect.getfile(HypergraphConv), "forward")
#: How the message of a `Require` layer begins.
REQUIRED = "the model was exported for"


def is_users_file(file: str) -> bool:
    return not file.startswith((TORCH, PYG, WGNN)) and not any(mark in file for mark in GENERATED)


def users_frame(frames: Iterable[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    """Returns the innermost frame that is in the user's code."""
    written = [frame for frame in frames if is_users_file(frame.filename)]
    return written[-1] if written else None


def located_message(what: str, why: str, module: str = "", cause: BaseException | None = None) -> str:
    """Returns a message that names the line that is running, or that raised `cause`."""
    frame = users_frame(traceback.extract_tb(cause.__traceback__) if cause else traceback.extract_stack())
    inside = f", in the module `{module}`" if module else ""
    if frame is None:
        return f"{what}{inside}: {why}"
    return f"{what} at {frame.filename}:{frame.lineno}{inside}: {why}\n    {frame.line}"


def _only_asserts_or_prints(line: str) -> bool:
    if not re.match(r"assert\b|print\(", line):
        return False
    try:
        return len(ast.parse(line).body) == 1
    except SyntaxError:
        # The statement goes on in the next line.
        return True


def cannot_change_the_result() -> bool:
    """Whether the running line, the user's or PyG's, only asserts or prints, or sizes what it reads back itself."""
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith((TORCH, WGNN))]
    return (frames[-1].filename, frames[-1].name) == COUNTS_HYPEREDGES or any(
        frame and _only_asserts_or_prints(frame.line or "") for frame in (frames[-1], users_frame(frames))
    )


@cache
def _guards_in(file: str) -> list[range]:
    """Returns the lines of each test of an `if` that only raises."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except SyntaxError:
        return []
    guards = [node for node in nodes if isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise)]
    return [range(node.test.lineno, (node.test.end_lineno or 0) + 1) for node in guards]


def guards_a_raise() -> bool:
    """Whether the running line, the user's, PyG's or a distribution's, is the test of an `if` that only raises."""
    frame = next(
        own
        for own in reversed(traceback.extract_stack())
        if not own.filename.startswith((TORCH, WGNN)) or own.filename.startswith(f"{TORCH}distributions")
    )
    return any(frame.lineno in lines for lines in _guards_in(frame.filename))


def custom_gradient() -> str | None:
    """Returns why gradients are off at the running line, unless the purpose is to detach a value."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename, frame.f_code.co_name) != (torch.autograd.function.__file__, "apply"):
        frame = frame.f_back
    return frame and "it is inside a `torch.autograd.Function`, whose own `backward` cannot be exported"
