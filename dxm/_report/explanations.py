"""A hit's explanation in words."""

from typing import Any

PARTS = ("class", "pair")
HEADINGS = [*PARTS, "why"]
#: The share of a score up to which a part of it isn't worth a mention.
SLIGHT = 0.15
NAMED = 3  # labels in a sentence


def sentence(explanation: dict[str, Any], query: str = "the query", hit: str = "the hit") -> str:
    """Why a hit matched, for a reader who knows nothing of the method."""
    both = f"{query} and {hit}"
    if explanation["pair"] is None:
        return f"The collection's own method compared {both}, and gives no reasons."
    return f"{both[0].upper()}{both[1:]} are matched {_grounds(explanation)}."


def _grounds(explanation: dict[str, Any]) -> str:
    in_content = "by how alike they are in content"
    if atoms := explanation.get("atoms"):
        names = list(dict.fromkeys(label for atom in atoms for label in atom["labels"]))
        origin = f"are commonest in the examples labelled {_quoted(names[:NAMED])}"
        return (
            f"by patterns that both show, which {origin if names else 'were learnt from examples'}"
        )
    by_kind = "by their likeness to the same kinds of examples"
    if shared := explanation.get("classes"):
        weights = {one["label"]: one["query"] * one["hit"] for one in shared}
        names = [name for name, weight in weights.items() if 2 * weight >= max(weights.values())]
        by_kind = f"by their likeness to the examples labelled {_quoted(names)}"
        if explanation["class"] == 0:  # within a modality, all of the score counts as the pair's
            return f"{in_content}, and both resemble the examples labelled {_quoted(names)}"
    by_class, by_pair = (max(explanation[part], 0) for part in PARTS)
    if by_class <= SLIGHT * (by_class + by_pair):
        return in_content if explanation["pair"] else by_kind
    if by_pair <= SLIGHT * (by_class + by_pair):
        return by_kind
    first, second = (by_kind, in_content) if by_class > by_pair else (in_content, by_kind)
    return f"mainly {first}, and also {second}"


def _quoted(names: list[str]) -> str:
    return " or ".join(f"“{name}”" for name in names)


def reasons(explanation: dict[str, Any]) -> list[str]:
    """The sentence, and then the figures for each kind of reason that the method gives."""
    phrases = [sentence(explanation)] if explanation else []
    if classes := explanation.get("classes"):
        shared = (f"{one['label']} {one['query']:.2f} and {one['hit']:.2f}" for one in classes)
        phrases.append(f"both score {', '.join(shared)}")
    for side in ("query", "hit"):
        items = [one for one in explanation.get("training_items", ()) if one["side"] == side]
        if items:
            phrases.append(f"the {side} is like {', '.join(map(_training_item, items))}")
    if atoms := explanation.get("atoms"):
        phrases.append(f"carried by {', '.join(map(_atom, atoms))}")
    return phrases


def _training_item(item: dict[str, Any]) -> str:
    name = item["id"]
    if name is None:
        name = "a training item" if item["row"] is None else f"training row {item['row']}"
    return f"{name} ({_listed(item['labels'], item['weight'])})"


def _atom(atom: dict[str, Any]) -> str:
    return f"atom {atom['atom']} ({_listed(atom['labels'], atom['contribution'])})"


def _listed(labels: list[str], value: float) -> str:
    return ", ".join([*labels, f"{value:.2f}"])


def values(explanation: dict[str, Any]) -> list[Any]:
    """Under ``HEADINGS``."""
    return [*(explanation[part] for part in PARTS), "; ".join(reasons(explanation))]
