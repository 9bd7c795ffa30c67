"""The two papers' tables: their rows, and their figures exactly as printed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

WIKIPEDIA, NUSWIDE, PASCAL = BENCHMARKS = ("wikipedia", "nuswide", "pascal")
DIRECTIONS = ("image->text", "text->image")
Figures = Mapping[str, tuple[float, ...]]


class Features(NamedTuple):
    """Those that a paper's figures were measured with."""

    benchmark: str
    #: Of the images and of the texts.
    widths: tuple[int, int]
    words: str


WIKI_SIFT = Features(WIKIPEDIA, (128, 10), "128 SIFT bins and 10 LDA topics")
WIKI_CNN = Features(WIKIPEDIA, (4096, 100), "4,096 CNN features and 100 LDA topics")
WIKI_SMALL = Features(WIKIPEDIA, (500, 1000), "500 visual words and 1,000 text words")
WIKI_LARGE = Features(WIKIPEDIA, (1000, 5000), "1,000 visual words and 5,000 text words")
NUS_SIFT = Features(NUSWIDE, (500, 1000), "500 visual words and 1,000 tags")
PASCAL_CNN = Features(PASCAL, (4096, 100), "4,096 CNN features and 100 LDA topics")


class Printed(NamedTuple):
    """The part of a paper's table that is about one set of features."""

    table: str
    features: Features
    #: By the paper's name for a row: the two ``DIRECTIONS``, and then any average that it prints.
    figures: Figures
    remark: str = ""


class Row(NamedTuple):
    #: The paper's name for it.
    name: str
    #: As ``--method`` takes it.
    method: str
    #: What tells it from another row that stands beside the same published figures.
    variant: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    @property
    def entry(self) -> str:
        """Its name in the benchmark, where SRSM's default distance is run only once."""
        return self.method.removesuffix(" distance=cc")


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    metric: str
    rows: tuple[Row, ...]
    #: The row that the paper recommends.
    subject: Row
    printed: tuple[Printed, ...]


@dataclass(frozen=True)
class Paper:
    name: str
    title: str
    citation: str
    tables: tuple[Table, ...]
    #: The rows of the precision-recall curves, and of MAP by class.
    plotted: tuple[Row, ...]
    #: Those of the example retrievals. The first one's good and bad queries are shown.
    shown: tuple[Row, ...]
    #: By benchmark, the training and test pairs, where the paper states them.
    splits: dict[str, tuple[int, int]]
    #: Whether its ten classes of NUS-WIDE keep only the rows that have exactly one of them.
    single_label: bool
    remarks: tuple[str, ...]


def _parts(
    tables: list[int], features: list[Features], rows: Figures, remark: str = ""
) -> tuple[Printed, ...]:
    """From rows that have the figures for each set of features in turn, and those sets' tables."""
    width = len(rows["CCA"]) // len(features)
    parts = []
    for place, number in enumerate(tables):
        figures = {name: row[place * width : (place + 1) * width] for name, row in rows.items()}
        parts.append(Printed(f"Table {number}", features[place], figures, remark))
    return tuple(parts)


# The SRSM paper

SRSM_TABLE_1 = {
    "L1": (0.355, 0.372, 0.364),
    "L2": (0.367, 0.384, 0.376),
    "KL": (0.37, 0.382, 0.376),
    "NC": (0.425, 0.385, 0.405),
    "CC": (0.467, 0.395, 0.431),
}
SRSM_TABLE_2 = {
    "PLS": (0.2402, 0.1633, 0.2032, 0.2752, 0.2661, 0.2706),
    "BLM": (0.2562, 0.2023, 0.2293, 0.2976, 0.2809, 0.2892),
    "CCA": (0.2409, 0.1906, 0.2157, 0.2298, 0.2298, 0.2298),
    "LSCMR": (0.2021, 0.2229, 0.2125, 0.1424, 0.2491, 0.1958),
    "Bi-LSCMR": (0.2123, 0.2528, 0.2326, 0.1453, 0.238, 0.1917),
    "CDFE": (0.2655, 0.2059, 0.2357, 0.2595, 0.2869, 0.2732),
    "GMMFA": (0.275, 0.2139, 0.2445, 0.2983, 0.2939, 0.2961),
    "GMLDA": (0.2751, 0.2098, 0.2425, 0.3243, 0.3076, 0.3159),
    "CCA-3V": (0.2752, 0.2242, 0.2497, 0.3513, 0.326, 0.3386),
    "SliM2": (0.2548, 0.2021, 0.2285, 0.3154, 0.2924, 0.3039),
    "M3R": (0.2298, 0.2677, 0.2488, 0.2445, 0.3044, 0.2742),
    "LCFS": (0.2798, 0.2141, 0.247, 0.383, 0.346, 0.3645),
    "JFSSL": (0.3036, 0.2275, 0.2669, 0.4035, 0.3747, 0.3891),
    "SRSM": (0.3374, 0.2409, 0.2892, 0.4156, 0.3775, 0.3966),
}
SRSM_TABLE_3 = {
    "CCA": (0.226, 0.246, 0.236, 0.261, 0.356, 0.309),
    "SCM": (0.351, 0.324, 0.337, 0.369, 0.375, 0.372),
    "CCA-3V": (0.31, 0.316, 0.313, 0.337, 0.439, 0.388),
    "GMLDA": (0.372, 0.322, 0.347, 0.456, 0.448, 0.452),
    "GMMFA": (0.371, 0.322, 0.346, 0.455, 0.447, 0.451),
    "MDCR": (0.435, 0.394, 0.415, 0.455, 0.471, 0.463),
    "SRSM": (0.467, 0.395, 0.431, 0.478, 0.455, 0.467),
}
QUOTED = (
    "The paper quotes its rivals' figures from other papers. Those of SliM2 are that paper's "
    "MAP@50."
)
SRSM_RIVALS = (
    *_parts([2, 2], [WIKI_SIFT, NUS_SIFT], SRSM_TABLE_2, QUOTED),
    *_parts([3, 3], [WIKI_CNN, PASCAL_CNN], SRSM_TABLE_3),
)
SRSM_METHODS = (
    *("PLS", "BLM", "CCA", "SCM", "LSCMR", "Bi-LSCMR", "CDFE", "GMMFA", "GMLDA", "CCA-3V"),
    *("SliM2", "LCFS", "JFSSL", "MDCR", "SRSM"),
)
REIMPLEMENTED = "The rivals are dxm's reimplementations, with its defaults and preprocessing."


def srsm_paper() -> Paper:
    by_name = {name: Row(name, name.replace("-", "").lower()) for name in SRSM_METHODS}
    rivals, srsm = tuple(by_name.values()), by_name["SRSM"]
    distances = tuple(Row(name, f"srsm distance={name.lower()}") for name in SRSM_TABLE_1)
    by_distance = (distances, distances[-1], (Printed("Table 1", WIKI_CNN, SRSM_TABLE_1),))
    return Paper(
        name="srsm",
        title="SRSM",
        citation=(
            "Xu, Zhai, Wang, Zhang and Li: Cross-Media Semantic Matching based on Sparse "
            "Representation"
        ),
        tables=(
            Table("map", "MAP", "map", rivals, srsm, SRSM_RIVALS),
            Table("map11", "11-point MAP", "map11", rivals, srsm, SRSM_RIVALS),
            Table("distances", "MAP of SRSM by distance", "map", *by_distance),
            Table("distances-map11", "11-point MAP of SRSM by distance", "map11", *by_distance),
        ),
        plotted=tuple(by_name[name] for name in SRSM_TABLE_3),
        shown=(srsm,),
        splits={PASCAL: (600, 400)},
        single_label=False,
        remarks=(
            "The paper doesn't name its kind of MAP, so both are given: the mean precision at "
            "every relevant item of the whole ranking, and the 11-point interpolated one.",
            REIMPLEMENTED,
        ),
    )


# The SliM2 paper


SLIM2_TABLES_1_AND_3 = {
    "CCA": (0.1767, 0.1809, 0.1994, 0.1859, 0.2175, 0.24),
    "GMA": (0.2245, 0.2148, 0.2093, 0.2267, 0.2634, 0.3051),
    "SCDL": (0.2341, 0.1988, 0.2527, 0.1981, 0.3073, 0.2602),
    "SliM2": (0.2399, 0.2025, 0.2548, 0.2021, 0.3154, 0.2924),
}
SLIM2_TABLES_2_AND_4 = {
    "CCA": (0.2236, 0.234, 0.3054, 0.2845, 0.3901, 0.4016),
    "GMA": (0.2877, 0.2548, 0.3002, 0.2496, 0.4242, 0.2913),
    "SCDL": (0.3709, 0.279, 0.3857, 0.3037, 0.4421, 0.3239),
    "SliM2": (0.3899, 0.2842, 0.4084, 0.3106, 0.4639, 0.3877),
}
SLIM2_FEATURES = [WIKI_SMALL, WIKI_LARGE, NUS_SIFT]
SLIM2_MAP = _parts([1, 1, 3], SLIM2_FEATURES, SLIM2_TABLES_1_AND_3)
SLIM2_PERCENTAGE = _parts([2, 2, 4], SLIM2_FEATURES, SLIM2_TABLES_2_AND_4)


def slim2_paper(preset: str) -> Paper:
    """``preset`` names the one of the paper's two settings that is run."""
    slim2 = Row("SliM2", f"slim2 preset={preset}", "the paper's setting")
    gma = Row("GMA", "gmlda", "GMLDA")
    rows = (
        Row("CCA", "cca"),
        gma,
        Row("GMA", "gmmfa", "GMMFA"),
        Row("SCDL", "scdl"),
        slim2,
        Row("SliM2", "slim2", "dxm's defaults"),
    )
    return Paper(
        name="slim2",
        title="SliM2",
        citation=(
            "Zhuang, Wang, Wu, Zhang and Lu: Supervised Coupled Dictionary Learning with Group "
            "Structures for Multi-Modal Retrieval, AAAI 2013"
        ),
        tables=(
            Table("map50", "MAP@50", "map@50", rows, slim2, SLIM2_MAP),
            Table("percentage", "Percentage", "percentage@0.2", rows, slim2, SLIM2_PERCENTAGE),
        ),
        plotted=rows,
        shown=(slim2, gma),
        splits={WIKIPEDIA: (2173, 693)},
        single_label=True,
        remarks=(
            "MAP@50 is over the first 50 hits (Eq. 13). Percentage is the share of the queries "
            "whose own pair is in the first fifth of the ranking.",
            "The paper doesn't say which form of GMA it ran, so both are given.",
            REIMPLEMENTED,
        ),
    )
