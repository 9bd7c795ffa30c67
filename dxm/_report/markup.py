"""Tables for papers, in Markdown and LaTeX. Users' text stays text in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from dxm._report.pages import html_table
from dxm._report.tables import printable, text_table

# pdflatex stops at a Greek letter, and methods are often named after their λ.
GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu "
    "νnu ξxi πpi ρrho σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta "
    "ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"
)
IN_LATEX = {
    **{word[0]: f"$\\{word[1:]}$" for word in GREEK.split()},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would belong to the command that ended the last.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\rightarrow$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
#: What papers call the metrics.
IN_PAPERS = {
    "map": "MAP",
    "map11": "MAP11",
    "precision": "P",
    "recall": "Recall",
    "mrr": "MRR",
    "ndcg": "nDCG",
    "percentage": "Percentage",
    "pair_recall": "R",
    "pair_mrr": "Pair MRR",
    "median_rank": "MedR",
    "rsum": "RSum",
}


@dataclass(frozen=True)
class Entry:
    """One of a table's cells: a value, what follows it, and the letters that mark it."""

    text: str
    after: str = ""
    marks: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return _joined(self.text, self.after, self.marks)

    def as_markdown(self) -> str:
        text = markdown_text(self.text)
        return _joined(f"**{text}**" if self.is_best else text, self.after, self.marks)

    def as_latex(self) -> str:
        text = latex_text(self.text)
        body = _joined(rf"\textbf{{{text}}}" if self.is_best else text, latex_text(self.after))
        marks = latex_text(self.marks)
        return rf"{body}\textsuperscript{{{marks}}}" if self.marks else body


def _joined(*parts: str) -> str:
    return " ".join(filter(None, parts))


def markdown_text(text: str) -> str:
    """Before a space, as in "p < 0.05", a < opens no tag."""
    return re.sub(r"([\\`*_\[\]>|&$~]|<(?! ))", r"\\\1", printable(text))


def latex_text(text: str) -> str:
    return "".join(IN_LATEX.get(character, character) for character in printable(text))


@dataclass(frozen=True)
class PaperTable:
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    caption: str
    #: How many columns are set to the left. The others hold numbers of one shape.
    left: int = 1
    #: For each column, the heading above its own, or "". Equal neighbours share one.
    groups: Sequence[str] = ()

    @property
    def texts(self) -> list[list[str]]:
        return [[str(entry) for entry in row] for row in self.rows]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each upper heading, and the number of columns that it stands over."""
        return [(title, len(list(columns))) for title, columns in groupby(self.groups)]

    @property
    def _in_one_line(self) -> list[str]:
        return list(map(_joined, self.groups or [""] * len(self.header), self.header))

    def as_text(self) -> str:
        header = self._in_one_line
        if len(self.spans) > 2:
            upper = [text for title, width in self.spans for text in [title, *[""] * (width - 1)]]
            header = [f"{one}\n{other}" for one, other in zip(upper, self.header, strict=True)]
        return f"{text_table(header, self.texts, self.left)}\n\n{self.caption}"

    def as_html(self) -> str:
        """For a notebook."""
        return html_table(self.caption, self._in_one_line, self.texts, len(self.rows), self.left)

    def as_markdown(self) -> str:
        header = [markdown_text(title) for title in self._in_one_line]
        rows = [[entry.as_markdown() for entry in row] for row in self.rows]
        return f"{text_table(header, rows, self.left, 'github')}\n\n{markdown_text(self.caption)}\n"

    def as_latex(self) -> str:
        """A tabular for the booktabs package, with the caption as a comment."""
        columns = "l" * self.left + "r" * (len(self.header) - self.left)
        titles = dict.fromkeys([*self.groups, *self.header])
        renamed = [f"{_in_papers(one)} is {one}." for one in titles if _in_papers(one) != one]
        lines = [
            f"% {printable(_joined(self.caption, *renamed))}",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *self._upper_headings(),
            " & ".join(latex_text(_in_papers(title)) for title in self.header) + r" \\",
            r"\midrule",
            *(" & ".join(entry.as_latex() for entry in row) + r" \\" for row in self.rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"

    def _upper_headings(self) -> list[str]:
        cells, rules, last = [], [], 0
        for title, width in self.spans:
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{latex_text(_in_papers(title))}}}")
            if title:
                rules.append(rf"\cmidrule(lr){{{last + 1}-{last + width}}}")
            last += width
        return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []


def _in_papers(title: str) -> str:
    family, at, cut = title.partition("@")
    return IN_PAPERS.get(family, family) + at + cut
