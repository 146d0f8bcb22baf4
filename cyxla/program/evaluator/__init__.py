"""Evaluation of StableHLO element by element, over any domain of values.

`read` turns a module into plain Python objects, and an `Interpreter` walks them. `evaluate` runs
one operation on NumPy arrays whose elements belong to a `Domain`: expression nodes, or numbers.
"""

from cyxla.program.evaluator.evaluator import Interpreter, evaluate
from cyxla.program.evaluator.operations import Operation, Region, Value
from cyxla.program.evaluator.reader import read

__all__ = ["Interpreter", "Operation", "Region", "Value", "evaluate", "read"]
