"""Read a module whose statements show that it is Python 2, as much code for Keras 1 and early Keras 2 is."""

from __future__ import annotations

import ast
import copy
import functools
import io
import numbers
import re
import tokenize
from typing import Any, Iterator

_DIVIDE = "__python_2_divide__"
_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)


def _divide(left: Any, right: Any) -> Any:
    def is_integer(value: Any) -> bool:
        return isinstance(value, numbers.Integral) or "int" in str(getattr(value, "dtype", ""))

    return left // right if is_integer(left) and is_integer(right) else left / right


BUILTINS = {"xrange": range, "unicode": str, "basestring": str, "long": int, "reduce": functools.reduce}
BUILTINS[_DIVIDE] = _divide


def parse_python_2(text: str, file: str) -> ast.Module:
    """It may differ from Python 3 in `print a`, `raise A, b`, `except A, b`, `/` and tabs among spaces."""
    lines = [re.sub(r"^[ \t]+", lambda found: found[0].expandtabs(), line) for line in io.StringIO(f"{text}\n", None)]
    try:
        edits = [edit for clause in _clauses(lines) for edit in _edits(clause)]
    except tokenize.TokenError as error:
        raise SyntaxError(*error.args[:1]) from error
    for (row, start), length, new in sorted(edits, reverse=True):
        lines[row - 1] = lines[row - 1][:start] + new + lines[row - 1][start + length :]
    tree = ast.parse("".join(lines), file)
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    if any(alias.name == "division" for node in futures for alias in node.names):
        return tree
    return ast.fix_missing_locations(_WholeDivision().visit(tree))


def _clauses(lines: list[str]) -> Iterator[list[tokenize.TokenInfo]]:
    """Yield the tokens of each statement or heading, without those inside brackets."""
    clause: list[tokenize.TokenInfo] = []
    depth = 0
    for token in tokenize.generate_tokens(iter(lines).__next__):
        depth -= token.string in (")", "]", "}")
        if depth == 0 and (token.type == tokenize.NEWLINE or token.string in (";", ":")):
            yield clause
            clause = []
        elif depth == 0 and token.type not in _NOT_CODE:
            clause.append(token)
        depth += token.string in ("(", "[", "{")


def _edits(clause: list[tokenize.TokenInfo]) -> list[tuple[tuple[int, int], int, str]]:
    """Each is a position, the number of characters that go, and the text that comes."""
    if not clause[1:]:
        return []
    first, second, closing = clause[0], clause[1], (clause[-1].end, 0, ")")
    comma = next((token.start for token in clause if token.string == ","), None)
    if first.string == "print" and second.string != "=":
        is_call = second.string == "(" and len(clause) == 3
        return [] if is_call else [(second.start, 2 if second.string == ">>" else 0, "("), closing]
    if comma and first.string == "raise":
        return [(comma, 1, "("), closing]
    return [(comma, 1, " as ")] if comma and first.string == "except" else []


class _WholeDivision(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _divided(node.left, node.right, node) if isinstance(node.op, ast.Div) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        before = copy.copy(node.target)
        before.ctx = ast.Load()
        return ast.copy_location(ast.Assign([node.target], _divided(before, node.value, node)), node)


def _divided(left: ast.expr, right: ast.expr, place: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(_DIVIDE, ast.Load()), [left, right], []), place)
