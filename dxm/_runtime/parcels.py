"""Values on their way between processes."""

from typing import Any

from dask.sizeof import sizeof
from distributed.protocol import pickle


class Parcel:
    """A value that Dask neither searches for keys nor takes apart.

    Dask would leave its arrays inside the message, at any address. NumPy multiplies an unaligned
    array by another route, so a result's last bit would depend on where its task ran.
    """

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (pickle.dumps(self.contents),)

    def __sizeof__(self) -> int:
        return int(sizeof(self.contents))


def _unpacked(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))
