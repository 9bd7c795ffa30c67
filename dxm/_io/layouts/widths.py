"""LIBSVM states neither its width nor its first index, so a modality's files settle them."""

from dataclasses import replace

from scipy import sparse

from dxm._io.variable import Variable


def same_width(variables: list[Variable]) -> list[Variable]:
    firsts = [v.first_index for v in variables if v.first_index is not None]
    if not firsts:
        return variables
    first = min(firsts)
    ends = [v.first_index + v.shape[1] for v in variables if v.first_index is not None]
    return [widened(variable, first, max(ends) - first) for variable in variables]


def widened(variable: Variable, first: int, width: int) -> Variable:
    """With its columns counted from ``first``, and empty ones up to ``width``."""
    if variable.first_index is None:
        return variable
    matrix = variable.values
    columns = matrix.indices + (variable.first_index - first)
    values = sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], width))
    return replace(variable, values=values, first_index=first)
