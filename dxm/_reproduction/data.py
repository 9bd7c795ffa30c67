"""Which of the papers' benchmarks a data set is, and how far it is as they had it."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxm._data.splitting import subset
from dxm._errors import InputError
from dxm._evaluation.study.splits import count_groups
from dxm._reproduction.published import NUSWIDE, PASCAL, WIKIPEDIA, Features, Paper, Printed
from dxm._stages.fitting import leak_notes
from dxm._store.dataset import Dataset, Split
from dxm._store.documents import digest
from dxm._store.manifests import DatasetManifest
from dxm._store.resplitting import Links, positions
from dxm._store.selections import InMemory
from dxm._store.store import Store

TITLES = {WIKIPEDIA: "Wikipedia", NUSWIDE: "NUS-WIDE", PASCAL: "Pascal Sentences"}
#: The classes of Wikipedia's release, with their training and test pairs.
WIKIPEDIA_CLASSES = {
    "art": (138, 34),
    "biology": (272, 88),
    "geography": (244, 96),
    "history": (248, 85),
    "literature": (202, 65),
    "media": (178, 58),
    "music": (186, 51),
    "royalty": (144, 41),
    "sport": (214, 71),
    "warfare": (347, 104),
}
NUSWIDE_CLASSES = {
    *("sky", "lake", "grass", "plants", "window"),
    *("water", "animal", "buildings", "clouds", "person"),
}
NUSWIDE_WIDTHS = (500, 1000)
NUSWIDE_CONCEPTS = 81
PASCAL_CLASSES = 20
PASCAL_PAIRS = range(900, 1001)  # copies lack the photographs that have left the web
PASCAL_FILE = re.compile(r"2008_\d{6}")


def has_images_and_texts(data: Dataset) -> bool:
    return set(data.modalities) == {"image", "text"}


def _widths(data: Dataset) -> tuple[int, int]:
    modalities = data._store.manifest.modalities
    return modalities["image"].features, modalities["text"].features


def recognised(data: Dataset) -> str | None:
    """By its classes' names or, since many copies only number them, by its shape."""
    if not has_images_and_texts(data):
        return None
    names = {str(name).lower() for name in data.classes}
    sizes = np.sum([split._labels.sizes for split in data.values()], axis=0)
    if names == set(WIKIPEDIA_CLASSES):
        return WIKIPEDIA
    if sorted(sizes) == sorted(map(sum, WIKIPEDIA_CLASSES.values())):
        return WIKIPEDIA
    if names >= NUSWIDE_CLASSES:
        return NUSWIDE
    is_twin = data.synthetic and len(names) >= len(NUSWIDE_CLASSES)
    if _widths(data) == NUSWIDE_WIDTHS and (is_twin or len(names) == NUSWIDE_CONCEPTS):
        return NUSWIDE
    if len(names) == PASCAL_CLASSES and sum(map(count_groups, data.values())) in PASCAL_PAIRS:
        has_its_files = PASCAL_FILE.search(str(data["test"].ids[0]))
        if has_its_files or {"aeroplane", "tvmonitor"} <= names:
            return PASCAL
    return None


class ClassSubset(Dataset):
    """A selection of a data set's rows, with only some of its classes. Nothing is copied."""

    def __init__(
        self,
        store: Store[DatasetManifest],
        selection: dict[str, np.ndarray],
        links: Links,
        classes: list[str],
    ) -> None:
        super().__init__(store, selection, links)
        self._with_all_classes = Dataset(store, selection, links)
        self.classes = classes

    @cached_property
    def _fingerprint(self) -> str:
        return digest([self._with_all_classes._fingerprint, self.classes])

    @cached_property
    def _splits(self) -> dict[str, Split]:
        splits = {}
        for name, split in self._with_all_classes.items():
            labels = InMemory(split._labels.under(self.classes).matrix)
            entry = split._entry.model_copy(update={"labels": labels})
            splits[name] = Split(name, self.classes, entry)
        return splits

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ClassSubset, (self._store, self._selection, self._links, self.classes)


def _ten_classes(data: Dataset, single_label: bool) -> Dataset:
    """As ``dxm import --top-classes 10`` takes them, with ``--single-label`` or without."""
    parts = subset([split._labels for split in data.values()], len(NUSWIDE_CLASSES), single_label)
    stored = data._selection or positions(data._store.manifest.splits)
    selection = {}
    for name, (rows, _) in zip(data, parts, strict=True):
        if len(rows):
            selection[name] = stored[name][rows]
        elif name in ("test", data._training_split):
            raise InputError(f"The paper's ten classes of NUS-WIDE leave no {name} rows.")
    kept = parts[0][1].classes
    classes = [name for name in data.classes if str(name) in kept]
    return ClassSubset(data._store, selection, data._links, classes)


@dataclass(frozen=True)
class PaperData:
    """The rows that a paper's experiments are run on."""

    rows: Dataset
    paper: Paper
    #: One of ``BENCHMARKS``, or None for any other data.
    benchmark: str | None
    notes: list[str]

    @classmethod
    def of(cls, data: Dataset, paper: Paper, benchmark: str | None) -> "PaperData":
        if benchmark != NUSWIDE:
            return cls(data, paper, benchmark, [])
        rows = _ten_classes(data, paper.single_label)
        return cls(rows, paper, benchmark, leak_notes(data))

    @property
    def title(self) -> str:
        if self.benchmark is None:
            return str(self.rows._store.files)
        twin = "a synthetic twin of " if self.rows.synthetic else ""
        return twin + TITLES[self.benchmark]

    def nearest(self, printed: tuple[Printed, ...]) -> list[Printed]:
        """The parts of the one table of this benchmark whose features are most like these in size.

        The first part has these features or, if none has, the most of them.
        """

        def distance(one: Printed) -> float:
            return np.abs(np.log(np.divide(one.features.widths, _widths(self.rows)))).sum()

        def merit(one: Printed) -> tuple[bool, tuple[int, int]]:
            return self.has_features(one.features), one.features.widths

        same = [one for one in printed if one.features.benchmark == self.benchmark]
        parts = [one for one in same if one.table == min(same, key=distance).table]
        return sorted(parts, key=merit, reverse=True)

    def has_features(self, features: Features) -> bool:
        return not self.rows.synthetic and _widths(self.rows) == features.widths

    def about_features(self, features: Features) -> str:
        if self.has_features(features):
            return f"The features are the paper's, as far as their sizes tell: {features.words}."
        ours = "have {:,} and {:,} columns".format(*_widths(self.rows))
        if self.rows.synthetic:
            ours = "are synthetic"
        return (
            f"The features are not the paper's, so the figures can't be compared: it has "
            f"{features.words}, and these {ours}."
        )

    @property
    def _sizes(self) -> tuple[int, int]:
        train, _ = self.rows._to_learn_from("train")
        return len(train), len(self.rows["test"])

    @property
    def _is_wikipedias_split(self) -> bool:
        if self.benchmark != WIKIPEDIA or "train" not in self.rows:
            return False
        sizes = (self.rows[name]._labels.sizes.tolist() for name in ("train", "test"))
        return sorted(zip(*sizes, strict=True)) == sorted(WIKIPEDIA_CLASSES.values())

    @property
    def has_split(self) -> bool | None:
        """Whether the split is the paper's. None if the paper states none."""
        stated = self.paper.splits.get(self.benchmark or "")
        if stated is None:
            return None
        return self._is_wikipedias_split if self.benchmark == WIKIPEDIA else self._sizes == stated

    @property
    def about_split(self) -> str:
        ours = "{:,} training and {:,} test rows".format(*self._sizes)
        if not any(self.nearest(table.printed) for table in self.paper.tables):
            return f"The split has {ours}."
        if self.has_split is None:
            whose = "is the release's own, with" if self._is_wikipedias_split else "has"
            return (
                f"{self._about_subset}The paper doesn't state its split. This one {whose} {ours}."
            )
        if self.has_split:
            return f"The split is the paper's, as far as its sizes tell: {ours}."
        theirs = "{:,} and {:,} pairs".format(*self.paper.splits[self.benchmark or ""])
        return f"The split is not the paper's: this one has {ours}, and the paper's {theirs}."

    @property
    def _about_subset(self) -> str:
        if self.benchmark != NUSWIDE:
            return ""
        n_classes = len(self.rows.classes)
        is_single = not any(split._labels.multilabel for split in self.rows.values())
        how_many = "exactly" if is_single else "at least"
        taken = f"The rows are those with {how_many} one of the {n_classes} largest classes"
        if n_classes != len(NUSWIDE_CLASSES) or is_single != self.paper.single_label:
            return f"{taken}, which is not the paper's subset: this copy lacks its other rows. "
        return f"{taken}, as in the paper. "
