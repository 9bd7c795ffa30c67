"""Stores and methods in words."""

import json
from collections.abc import Iterator
from typing import Any

from dxm._report.tables import printable, score_table, text_table

MOST_LISTED = 20


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def parameter_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def settings(params: dict[str, Any]) -> str:
    return " ".join(f"{name}={parameter_text(value)}" for name, value in params.items())


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    state = "complete" if facts["complete"] else "unfinished"
    synthetic = "synthetic " if facts.get("synthetic") else ""
    yield "kind", f"{synthetic}{facts['kind']}, {state}"
    for target, origin in facts.get("taken", {}).items():
        yield "taken", f"{target} from {origin}"
    if facts.get("left_out"):
        yield "left out", _listed(facts["left_out"])
    if facts.get("dropped_rows"):
        yield "dropped", f"{facts['dropped_rows']} rows"
    if "method" in facts:
        yield "method", f"{facts['method']} {settings(facts.get('params', {}))}"
    if "score_matrix" in facts:
        yield "scores of", facts["score_matrix"]
    if facts.get("command"):
        yield "command", facts["command"]
    for name, error in facts.get("failures", {}).items():
        yield "failed", f"{name}: {error}"
    if "training" in facts:
        yield "fitted on", f"{facts['training']['samples']} samples"
    for name, modality in facts.get("modalities", {}).items():
        layout = ", sparse" if modality.get("sparse") else ""
        yield "modality", f"{name}: {modality['features']} features{layout}"
    for modality, name in facts.get("encoders", {}).items():
        yield "encoder", f"{modality}: {name}"
    if "classes" in facts:
        classes = facts["classes"]
        several = ", several a sample" if facts.get("multilabel") else ""
        yield "classes", f"{len(classes)}{several}: {_listed(classes)}".rstrip(": ")
    for name, split in facts.get("splits", {}).items():
        unlabelled = f", {split['unlabelled']} unlabelled" if split["unlabelled"] else ""
        groups = f" in {split['groups']} groups" if split["groups"] < split["samples"] else ""
        absent = "".join(f", {n} without {m}" for m, n in split.get("absent", {}).items())
        yield "split", f"{name}: {split['samples']} samples{groups}{unlabelled}{absent}"
    if facts.get("metadata"):
        yield "metadata", _listed([f"{name} ({kind})" for name, kind in facts["metadata"].items()])
    if "samples" in facts:
        yield "indexed", f"{facts['samples']} samples"
    for change in ("added", "replaced", "moved", "gone", "removed"):
        if facts.get(change):
            yield change, f"{facts[change]} rows"
    for stage, count in facts.get("progress", {}).items():
        if not facts["complete"] or count["done"] < count["total"]:
            yield "progress", f"{stage}: {count['done']}/{count['total']}"
    if "best" in facts:
        yield "best", settings(facts["best"])
    if "verified_chunks" in facts:
        yield "verified", f"{facts['verified_chunks']} chunks, all sound"


def describe(facts: dict[str, Any]) -> str:
    text = "\n".join(f"{name:<10} {printable(value)}" for name, value in _lines(facts))
    if "scores" in facts:
        text += f"\n\n{score_table(facts['scores'])}"
    if facts.get("means"):
        text += f"\n\nMeans over splits and directions:\n{score_table(facts['means'])}"
    return text


def describe_methods(methods: dict[str, dict[str, Any]], *, in_full: bool) -> str:
    if in_full:
        [method] = methods.values()
        lines = [
            f"Defaults: {settings(method['params'])}",
            f"Tuned over: {settings(method['grid'])}",
        ]
        for name, values in method["presets"].items():
            lines.append(f"Preset {name}: {settings(values)}")
        return "\n\n".join([method["documentation"], *lines])
    rows = [[name, method["summary"]] for name, method in methods.items()]
    table = text_table(["method", ""], rows, left=2)
    return f"{table}\n\n`dxm methods NAME` shows parameters and defaults."
