"""The ids of the training rows that a stored model names when it explains a hit.

An index erases those of the rows that it gives up. They are no part of any score.
"""

from typing import Any

import numpy as np

from dxm._store.documents import read_document, write_document
from dxm._store.trees import StoredTree, decode

ATTRIBUTE = "_training_ids_"


def read_training_ids(model: StoredTree) -> np.ndarray:
    """One for each training row, which is empty if it was erased. Most methods keep none."""
    node = _node(read_document(model.files, model.path))
    if node is None:
        return np.empty(0, object)
    if node["@"] == "array":
        return decode(node, model.files, lazy=False)
    return np.array(_cells(node), object)


def write_training_ids(model: StoredTree, ids: np.ndarray) -> None:
    """In the place of those that it has."""
    document = read_document(model.files, model.path)
    node = _node(document)
    if node["@"] == "array":
        decode(node, model.files, lazy=True).write(0, ids)
    else:
        _cells(node)[:] = ids.tolist()
        write_document(model.files, model.path, document)


def _node(document: dict[str, Any]) -> Any:
    """The attribute as it is stored. A subclass's attributes may be packed as keys and values."""
    state = document["state"]
    if state.get("@") == "packed":
        state = dict(zip(*state["parts"], strict=True))
    return state.get(ATTRIBUTE)


def _cells(node: dict[str, Any]) -> list[str]:
    """Of a short array, or of a subclass's, the values stand in the document itself."""
    return node["values"] if node["@"] == "inline" else node["parts"][0]
