"""Draws the pattern of a function's Jacobian or Hessian."""

import math
from typing import Any

import jax
import numpy as np

from cyxla.sparse import sparse_hessian, sparse_jacobian

from ..protocol import Result, plain_lines
from .call import Call, real_results, total

_MOST_CELLS = 20  # across, where each entry gets two characters
_MOST_DOTS = 80  # across and down, where a character holds 2 by 4 entries
_BRAILLE = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


def draw(rows: Any, cols: Any, shape: tuple[int, int]) -> list[str]:
    """A matrix's entries, small enough for a narrow pane. No entry is ever lost to the scale."""
    height, width = shape
    if width <= _MOST_CELLS and height <= 3 * _MOST_CELLS:
        cells = np.full(shape, "·")
        cells[rows, cols] = "■"
        return [" ".join(row) for row in cells]
    down, across = (max(1, math.ceil(length / _MOST_DOTS)) for length in shape)
    rows, cols = rows // down, cols // across
    codes = np.zeros((math.ceil(height / down / 4), math.ceil(width / across / 2)), int)
    np.bitwise_or.at(codes, (rows // 4, cols // 2), _BRAILLE[rows % 4, cols % 2])
    edge = "─" * codes.shape[1]
    return [
        *([f"Each dot covers {down} x {across} entries."] if down * across > 1 else []),
        f"┌{edge}┐",
        *("│" + "".join(chr(0x2800 + code) for code in row) + "│" for row in codes),
        f"└{edge}┘",
    ]


def _section(title: str, derivative: Any) -> list[str]:
    rows, cols = derivative.to_scipy().nonzero()  # of a Hessian, both triangles
    height, width = derivative.shape
    share = len(rows) / max(height * width, 1)
    return [
        *plain_lines(f"== {title}"),
        f"{height} x {width}, nonzeros: {len(rows):,} ({100 * share:.3g}%)",
        f"colours (products per call): {derivative.colors}",
        *draw(rows, cols, derivative.shape),
        "",
    ]


def sparsity(call: Call, mode: str) -> Result:
    """The Jacobian; for a gradient or a Hessian, the Hessian; and for a scalar function, both."""
    slot = call.variable
    slots = [slot, *(other for other in call.traced if other != slot)]
    examples = [call.traced[each] for each in slots]

    def f(*values: Any) -> Any:
        return real_results(call.apply(dict(zip(slots, values, strict=True))))

    is_scalar = [leaf.size for leaf in jax.eval_shape(f, *examples)] == [1]
    lines = []
    if mode in ("function", "jacobian"):
        lines += _section(f"Jacobian of f by {call.name(slot)}", sparse_jacobian(f, *examples))
    if mode in ("gradient", "hessian") or (mode == "function" and is_scalar):
        hessian = sparse_hessian(lambda *values: total(f(*values)), *examples)
        lines += _section(
            f"Hessian of {'f' if is_scalar else 'sum(f)'} by {call.name(slot)}", hessian
        )
    return Result(lines=lines[:-1])
