"""A hit's explanation in words."""

from typing import Any

PARTS = ("class", "pair")
HEADINGS = [*PARTS, "why"]


def reasons(explanation: dict[str, Any]) -> list[str]:
    """A phrase for each kind of reason that the method gives."""
    phrases = []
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
