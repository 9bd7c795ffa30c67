"""Answering queries from an index."""

from collections.abc import Iterable

from dxm._encoders.devices import CPU
from dxm._index.conditions import Where
from dxm._index.index import Index
from dxm._index.request import Images, Queries
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import NamedEncoders
from dxm._report.search_results import SearchResults
from dxm._store.files import Location


def search(
    index: Location,
    *,
    source: str | None = None,
    target: str | None = None,
    rows: Iterable[int] | int | None = None,
    ids: Iterable[str] | str | None = None,
    queries: Queries = None,
    text: Iterable[str] | str | None = None,
    image: Images = None,
    all_rows: bool = False,
    top: int = 10,
    where: Where = None,
    explain: bool = False,
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    device: str = CPU,
) -> SearchResults:
    """Find the ``top`` items of the ``target`` modality for queries of the ``source`` modality.

    Every call reads the index anew. For many calls, use ``open_index``.

    Parameters
    ----------
    index
        An index or a run. A run's rows are its test split, and its gallery is searched.
    source, target
        One follows from the other if the model has two modalities. They may be the same, and a
        query from the index is then not among its own hits.
    rows, ids, all_rows
        Queries from the index itself: by position from 0, by id, or all.
    queries
        Queries as features: a matrix, or the paths of files that hold one.
    text, image
        Raw queries, for a model with encoders: texts, or images as paths, bytes, open files or PIL
        images. They imply ``source``.
    where
        Conditions that every hit meets, such as ``"year>=1990"``: a key of the metadata, or
        ``label``, ``split`` or ``id``, then one of ``= != < <= > >=``, then a value. With ``~``
        or ``!~`` it holds some words or doesn't, and the key may also be ``text`` or ``any``.
    explain
        Give each hit an ``explanation``: the class and pair parts of its score, and the classes,
        training items or atoms that carry it.
    method
        The class of a method of your own that isn't installed, or ``"module:Class"``.
    encoders
        Likewise the classes of your own encoders, which only ``text`` and ``image`` need.
    device
        Where pretrained encoders run, by PyTorch's name, such as ``"cuda"``.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> [answer] = dxm.search("runs/cca", source="upper", rows=0, top=3).results
    >>> len(answer["hits"])
    3
    """
    once = Index(index, method=method, encoders=encoders, device=device, _lasting=False)
    return once.search(
        source=source,
        target=target,
        rows=rows,
        ids=ids,
        queries=queries,
        text=text,
        image=image,
        all_rows=all_rows,
        top=top,
        where=where,
        explain=explain,
    )


def open_index(
    index: Location,
    *,
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    device: str = CPU,
    threads: int | None = None,
) -> Index:
    """Open an index or a run for many searches, from any number of threads.

    The model, the encoders and the vectors are loaded once, by the first search that needs them.
    Each search sees what the index holds at that moment, whatever was appended, replaced or
    removed since it was opened.

    Parameters
    ----------
    index
        An index or a run.
    method, encoders, device
        As for ``search``.
    threads
        How many threads one search of a large index uses. By default, as many as NumPy does.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> with dxm.open_index("runs/cca") as index:
    ...     found = index.search(source="upper", rows=0, top=3, where="label=7")
    ...     sevens = index.browse("lower", where="label=7", count=2)
    >>> [hit["labels"] for hit in found.results[0]["hits"]]
    [['7'], ['7'], ['7']]
    >>> len(sevens.items)
    2
    """
    return Index(index, method=method, encoders=encoders, device=device, threads=threads)
