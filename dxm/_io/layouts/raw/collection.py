"""Raw images and texts, a pair in each row."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from dxm._data.image_addresses import ImageAddress, urls_of
from dxm._data.labels import Labels
from dxm._io.plan import ReadPlan

T = TypeVar("T")


@dataclass(frozen=True)
class RawCollection:
    #: The URL of the table, folder or archive.
    source: str
    #: For "image" the addresses, and for "text" the texts.
    items: dict[str, list[ImageAddress]]
    ids: list[str]
    labels: Labels
    #: Where each row is listed, as the start of a message.
    places: list[str]
    #: False for an image that has no caption, where others have.
    captioned: np.ndarray
    splits: list[str] | None = None
    #: The source's names for groups. An empty one joins no rows.
    groups: list[str] | None = None
    metadata: pa.Table | None = None
    labelled_by_folder: bool = False
    #: Whether its files were unpacked from an archive, and won't stay where they are.
    is_unpacked: bool = False
    plan: ReadPlan = field(default_factory=ReadPlan)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> "RawCollection":
        def some(values: list[T]) -> list[T]:
            return [values[row] for row in rows]

        return replace(
            self,
            items={modality: some(values) for modality, values in self.items.items()},
            ids=some(self.ids),
            labels=self.labels[rows],
            places=some(self.places),
            captioned=self.captioned[rows],
            splits=None if self.splits is None else some(self.splits),
            groups=None if self.groups is None else some(self.groups),
            metadata=None if self.metadata is None else self.metadata.take(rows),
        )

    def image_files(self) -> list[str] | None:
        """The URL of each row's picture, if all of them are files of their own."""
        images = self.items.get("image", [])
        paths = [image for image in images if isinstance(image, str)]
        if self.is_unpacked or not paths or len(paths) < len(images):
            return None
        return urls_of(paths)

    def with_only(self, modalities: list[str]) -> "RawCollection":
        return replace(self, items={modality: self.items[modality] for modality in modalities})
