"""Evaluation of StableHLO element by element, over any domain of values.

`read` turns a module into plain Python objects. `Evaluator` runs them on NumPy arrays whose
elements belong to a `Domain`: expression nodes for the scalar generator, or dependency sets.
"""

from cyxla.program.evaluator.domain import Domain, Elements
from cyxla.program.evaluator.evaluator import Evaluator, Interpreter
from cyxla.program.evaluator.operations import Operation, Region, Value
from cyxla.program.evaluator.reader import read

__all__ = [
    "Domain",
    "Elements",
    "Evaluator",
    "Interpreter",
    "Operation",
    "Region",
    "Value",
    "read",
]
