"""Tables for papers, in Markdown and LaTeX. Users' text stays text in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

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
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", printable(text))


def latex_text(text: str) -> str:
    return "".join(IN_LATEX.get(character, character) for character in printable(text))


@dataclass(frozen=True)
class PaperTable:
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    caption: str
    #: How many columns are set to the left. The others hold numbers of one shape.
    left: int = 1

    @property
    def texts(self) -> list[list[str]]:
        return [[str(entry) for entry in row] for row in self.rows]

    def as_text(self) -> str:
        return f"{text_table(self.header, self.texts, self.left)}\n\n{self.caption}"

    def as_markdown(self) -> str:
        header = [markdown_text(title) for title in self.header]
        rows = [[entry.as_markdown() for entry in row] for row in self.rows]
        return f"{text_table(header, rows, self.left, 'github')}\n\n{self.caption}\n"

    def as_latex(self) -> str:
        """A tabular for the booktabs package, with the caption as a comment."""
        columns = "l" * self.left + "r" * (len(self.header) - self.left)
        lines = [
            f"% {printable(self.caption)}",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(latex_text, self.header)) + r" \\",
            r"\midrule",
            *(" & ".join(entry.as_latex() for entry in row) + r" \\" for row in self.rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"
