"""The conditions on a graph's sizes under which a trace is right, and the lines of code that they come from."""

import inspect
import linecache
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FrameType

from torch_geometric.nn import BatchNorm

from .arguments import call_forward
from .places import COUNTS_HYPEREDGES, GENERATED, PYG, TORCH, WGNN, cannot_change_the_result, located_message
from .reporting import only_reports
from .sizes import Size, Tree, evaluate, measures_in
from .stand_ins import StandIns

#: With one row PyG's `BatchNorm` uses the running statistics, as it does anyway in evaluation mode.
SINGLE_ROW_CHECK = inspect.getfile(BatchNorm)
BY_VALUES = "Python would then depend on the example's values; keep the number in a tensor, or pass it only to torch"


def _model_frames() -> list[FrameType]:
    """Returns the frames of the running model, innermost first."""
    frames, frame = [], inspect.currentframe()
    while frame and frame.f_code is not call_forward.__code__:
        frames += [] if frame.f_code.co_filename.startswith(WGNN) else [frame]
        frame = frame.f_back
    return frames if frame else []


def _is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith((TORCH, PYG)) or any(mark in Path(file).name for mark in GENERATED)


def _source(frames: list[FrameType]) -> str:
    """Describes the user's line, or the library's if the user has none. The text is stored, so it names no folder."""
    frame = next((own for own in frames if not _is_library(own)), frames[0])
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" + (f": {line}" if line else "")


class Conditions:
    """Collects the conditions on sizes that one trace relies on."""

    def __init__(self, stand_ins: StandIns, is_for_one_mode: bool) -> None:
        self.stand_ins, self._is_for_one_mode = stand_ins, is_for_one_mode
        #: Each test, and its source.
        self.sources: dict[Tree, str] = {}
        #: The tests that fix a computed number to the example's, and are meant to.
        self.allowed: set[Tree] = set()
        #: For each test, a refusal that names the user's line by its full path. It is never stored.
        self.refusals: dict[Tree, str] = {}

    def source(self) -> str:
        """Describes the line that is running."""
        return _source(frames) if (frames := _model_frames()) else "the model's arguments"

    def require(self, test: Tree) -> None:
        is_trivial = test[0] in ("equal", "less_equal") and test[1] == test[2]
        # An assertion that no graph can be checked for is left to PyTorch, like one on values.
        if any(measure[0] == "unknown" for measure in measures_in(test)) and cannot_change_the_result():
            return
        if not is_trivial and test not in self.sources and (frames := _model_frames()):
            users = [frame for frame in frames if not _is_library(frame)]
            codes = [(frame.f_code.co_filename, frame.f_code.co_name) for frame in frames]
            if COUNTS_HYPEREDGES not in codes and not only_reports(users):
                self.sources[test] = _source(frames)
                self.refusals[test] = located_message("cannot export a size", BY_VALUES)

    def note_comparison(self, test: Tree) -> None:
        if not (frames := _model_frames()):
            return
        # The libraries ask whether a tensor is empty to avoid an error, as before `index.max()`. That they then
        # compute the same is checked on a graph without edges.
        is_about_emptiness = _is_library(frames[0]) and 0 in test[1:]
        if not is_about_emptiness and (self._is_for_one_mode or frames[0].f_code.co_filename != SINGLE_ROW_CHECK):
            self.stand_ins.want_for(frames[0])
            self.require(test)

    def note_value(self, size: Size) -> None:
        # `int(tensor)` arrives through frames of torch's.
        frames = [frame for frame in _model_frames() if not frame.f_code.co_filename.startswith(TORCH)]
        if frames:
            self.stand_ins.want_for(frames[0])
        self.pin(size)

    def pin(self, size: Size) -> None:
        self.require(("equal", size.tree, size.value))


def hold(tests: Iterable[Tree], measures: Mapping[Tree, int]) -> bool:
    try:
        return all(evaluate(test, measures) for test in tests)
    except (ArithmeticError, ValueError):
        return False


def undecided(sources: Mapping[Tree, str], known: Mapping[Tree, int]) -> dict[Tree, str]:
    """Returns `sources` without the conditions that hold for every graph with the `known` sizes."""
    return {
        test: source
        for test, source in sources.items()
        if not (all(measure in known for measure in measures_in(test)) and hold([test], known))
    }
