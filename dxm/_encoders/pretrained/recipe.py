"""How a pretrained model is used. It is settled once, and stored beside the model's files."""

from dataclasses import dataclass, field
from typing import Any

LONGEST_TEXT = 512  # for a model that doesn't say
FLOAT32 = "float32"
INT8 = "int8"
PRECISIONS = (FLOAT32, INT8)


@dataclass(frozen=True)
class Recipe:
    """The fields' names and their defaults are part of the format."""

    #: The ``model_type`` of a two-tower model.
    towers: str | None = None
    #: Whether an image's features come from a pooler that has weights.
    trained_pooler: bool = False
    #: The most tokens of a text.
    length: int = LONGEST_TEXT
    #: Whether every text is padded to that length, with no attention mask.
    padded: bool = False
    lower_case: bool = False
    prompt: str = ""
    #: Whether the prompt's tokens are pooled with the text's.
    include_prompt: bool = True
    #: Ways to pool the tokens, whose results are put side by side.
    pooling: list[str] = field(default_factory=lambda: ["mean"])
    #: The steps after pooling, each with its ``kind`` and any weights.
    layers: list[dict[str, Any]] = field(default_factory=list)
    #: The arithmetic of the model's linear layers.
    precision: str = FLOAT32
    #: Set as an encoder of format 1 loads, which has no recipe. ``format_1.py`` then runs it.
    format_1: bool = False

    def tokens(self, tokenizer: Any, text: str, **options: Any) -> Any:
        """One text after the prompt, as a batch of one."""
        prompted = (self.prompt + text).lower() if self.lower_case else self.prompt + text
        options = {"max_length": self.length, "return_tensors": "pt"} | options
        return tokenizer([prompted], truncation=True, **options)

    def to_tree(self) -> dict[str, Any]:
        """Defaults are left out, so that a field added later changes no fingerprint."""
        usual = vars(Recipe())
        return {name: value for name, value in vars(self).items() if value != usual[name]}
