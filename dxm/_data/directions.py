"""Directions of retrieval, and the keys of encodings, which are written like them."""

from typing import NamedTuple

ARROW = "->"


class Direction(NamedTuple):
    """The modality of the queries, and that of the gallery.

    Stores and public results hold it as the text that ``str`` gives, such as "image->text".
    """

    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> "Direction":
        source, target = text.split(ARROW)
        return cls(source, target)

    def __str__(self) -> str:
        return f"{self.source}{ARROW}{self.target}"


class EncodingKey(NamedTuple):
    """Names the vectors of a modality's rows: "image" as items, "image->text" as queries."""

    modality: str
    #: The modality that the rows are queries for. None for gallery items.
    target: str | None = None

    @classmethod
    def parse(cls, text: str) -> "EncodingKey":
        modality, _, target = text.partition(ARROW)
        return cls(modality, target or None)

    def __str__(self) -> str:
        return str(Direction(self.modality, self.target)) if self.target else self.modality


def for_display(text: str) -> str:
    """Text that may name a direction, with the arrow that pages and plots show."""
    return text.replace(ARROW, " → ")


def for_path(text: str) -> str:
    """The same for the name of an array or a stage: "image-to-text"."""
    return text.replace(ARROW, "-to-")
