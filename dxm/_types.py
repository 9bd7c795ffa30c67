"""The types in public signatures."""

from typing import TypeAlias

from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

#: A sample in each row. Dask arrays, data frames and a data set's lazy arrays are array-like.
RowsLike: TypeAlias = ArrayLike | sparray | spmatrix
#: A vector of numbers or strings, or a 0/1 matrix with a column for each class.
LabelsLike: TypeAlias = ArrayLike | sparray | spmatrix
