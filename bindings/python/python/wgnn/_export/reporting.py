"""Recognises code that only prints, logs or warns. A size that it uses needs no condition."""

import ast
import linecache
import re
from functools import lru_cache
from types import FrameType

#: The calls whose arguments are only displayed. A method such as `error` counts only on a logger.
REPORTING = re.compile(r"(\w+\.)?(print|pprint)|(warnings\.)?warn|.*log.*\.(debug|info|warn|warning|error)", re.I)
#: These modules format their arguments themselves.
REPORTING_MODULES = {"logging", "pprint", "warnings"}


def _is_report(statement: ast.stmt) -> bool:
    # `:=` keeps a value, and a function that is written inside a report is no part of it.
    if any(isinstance(inner, ast.NamedExpr | ast.Lambda) for inner in ast.walk(statement)):
        return False
    if isinstance(statement, ast.If):
        return all(map(_is_report, statement.body + statement.orelse))
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return False
    return bool(REPORTING.fullmatch(ast.unparse(statement.value.func)))


@lru_cache(maxsize=32)
def _reporting_lines(source: str) -> set[int]:
    """Returns the lines that have a report and no other statement."""
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return set()
    reporting: set[int] = set()
    others: set[int] = set()
    for node in statements:
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if isinstance(node, ast.If | ast.Expr) and _is_report(node):
            reporting.update(lines)
        elif isinstance(body := getattr(node, "body", None), list):
            others.update(range(node.lineno, max(node.lineno + 1, body[0].lineno)))
        else:
            others.update(lines)
    return reporting - others


def only_reports(frames: list[FrameType]) -> bool:
    """Whether the running code only prints, logs or warns. A function that such a statement calls may do anything.

    `frames` are those outside torch and PyG, innermost first.
    """
    if any(frame.f_globals.get("__name__") in REPORTING_MODULES for frame in frames):
        return True
    return any(
        frame.f_lineno in _reporting_lines("".join(linecache.getlines(frame.f_code.co_filename)))
        for frame in frames[:1]
    )
