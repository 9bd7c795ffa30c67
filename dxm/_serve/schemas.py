"""What requests may hold, and what answers do. The OpenAPI document is made from these."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from dxm._serve import limits


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_matrix(value: Any) -> Any:
    if isinstance(value, list) and value and not isinstance(value[0], list):
        return [value]
    return _listed(value)


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


OneOrMany = BeforeValidator(_listed)
Text = Annotated[str, StringConstraints(max_length=limits.TEXT_CHARACTERS)]
Words = Annotated[Text, StringConstraints(pattern=r"\S")]
Whole = Annotated[int, Field(ge=0, lt=1 << 53), BeforeValidator(_no_boolean)]
Top = Annotated[int, Field(ge=1, le=limits.TOP), BeforeValidator(_no_boolean)]
Feature = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Features = Annotated[list[Feature], Field(fail_fast=True)]
Several = Field(max_length=limits.QUERIES)


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class ParametersWithConditions(Parameters):
    where: Annotated[list[Text], Field(max_length=limits.CONDITIONS), OneOrMany] = Field(
        [], description="Conditions that all must hold, such as `year>=1990` or `label=bus`."
    )
    offset: Whole = Field(0, description="How many to leave out at the start.")
    previews: bool = Field(
        False, description=f"Add the texts and thumbnails, of up to {limits.PREVIEWS} items."
    )
    format: Literal["json", "csv"] = "json"


class Search(ParametersWithConditions):
    text: Annotated[list[Words], Several, OneOrMany] = Field([], description="Texts as queries.")
    id: Annotated[list[Text], Several, OneOrMany] = Field([], description="Items as queries.")
    row: Annotated[list[Whole], Several, OneOrMany] = Field([], description="The same, by place.")
    source: Text | None = Field(None, alias="from", description="The queries' modality.")
    target: Text | None = Field(None, alias="to", description="The modality to search.")
    top: Top = Field(10, description="Hits for each query, counting those that `offset` skips.")
    explain: bool = Field(
        False, description=f"Say why each hit matched, for up to {limits.EXPLANATIONS} hits."
    )


class PostedSearch(Search):
    queries: Annotated[list[Features], Several, BeforeValidator(_as_matrix)] = Field(
        [], description="Features, a query in each row."
    )


class Browsing(ParametersWithConditions):
    modality: Text
    count: Annotated[int, Field(ge=1, le=limits.HITS)] = 50


class PageFilters(Parameters):
    target: Text = Field(alias="to")
    where: Annotated[list[Text], Field(max_length=limits.CONDITIONS), OneOrMany] = []
    #: The item that is the query, and its modality.
    id: Text | None = None
    source: Text | None = Field(None, alias="from")


class PageSearch(PageFilters):
    """With no query, the items are listed in the index's order."""

    text: Words | None = None
    offset: Whole = 0
    top: Whole = 1
    #: That of the items which the page already shows, and which these are to go with.
    version: Text | None = None
    #: The hit whose reasons are asked for.
    item: Text | None = None


class ItemName(Parameters):
    id: Text


class ModalItemName(ItemName):
    modality: Text


class Item(BaseModel):
    id: str
    labels: list[str]
    row: int
    metadata: dict[str, Any]
    previews: dict[str, str] = Field(
        {}, description="On request: by modality, a text or a thumbnail as a `data:` URL."
    )


class Hit(Item):
    score: float
    explanation: dict[str, Any] = Field({}, description="On request: the parts of the score.")


class Answer(BaseModel):
    query: str
    weak: bool = Field(description="No hit fits the query well. The hits are only the nearest.")
    hits: list[Hit]


class Results(BaseModel):
    """What `dxm search --json` prints. Its warnings are a JSON list in the header DXM-Warnings."""

    results: list[Answer]
    synthetic: bool


class Items(BaseModel):
    total: int = Field(description="How many items meet the conditions.")
    items: list[Item]
    synthetic: bool


class Error(BaseModel):
    error: str


def complaint(faults: Iterable[Mapping[str, Any]]) -> str:
    """The first of pydantic's faults, without the value, which may be huge or secret."""
    fault = next(iter(faults))
    key = next((str(part)[:50] for part in fault["loc"] if part != "query"), None)
    if key is None:
        return f"The body should be a JSON object, a form or an image. {fault['msg']}."
    if key == "image":
        return "An image must be uploaded by POST. The server opens no file or URL."
    if key == "queries" and fault["type"] == "list_type":
        return "queries should be rows of numbers, in JSON. The server opens no file or URL."
    if fault["type"] == "extra_forbidden":
        return f"{key!r} is not a key of this route. /openapi.json lists them."
    if fault["type"] == "string_pattern_mismatch":
        return f"{key} is empty."
    return f"{key}: {fault['msg'].removeprefix('Value error, ')}."
