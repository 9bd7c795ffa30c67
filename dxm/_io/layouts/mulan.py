"""Mulan's ARFF files: one modality, and keywords that an XML file names among the attributes."""

from pathlib import Path

from dxm._errors import InputError, warn
from dxm._io.inventory import Inventory
from dxm._io.layouts.conventions import mapped_variables, parse_target, recognise, role_in
from dxm._io.names import read_names
from dxm._io.plan import FeaturePlan, is_modality
from dxm._io.request import Answer, Request


def matches(inventory: Inventory) -> bool:
    """Several modalities, as in image.arff and text.arff, go by their names like any others."""
    features = [v for v in inventory.offered if v.is_matrix and v.name != "labels"]
    if not features or not all(v.file.lower().endswith(".arff") for v in features):
        return False
    names = read_names(features).values()
    return not any(role_in(name.stem) for name in names)


def plan(inventory: Inventory, request: Request) -> FeaturePlan:
    """The XML file is the address of the keywords in every split."""
    of_keywords = [key for key, address in request.mapping.items() if address.endswith(".xml")]
    others = {key: address for key, address in request.mapping.items() if key not in of_keywords}
    mapped = mapped_variables(others, inventory)
    result = recognise(inventory, mapped, unnamed_role="image")
    keywords = {t: v for t, v in result.roles.items() if t[1] == "labels" and v.columns}
    for key in of_keywords:
        address = request.mapping[key]
        if not keywords or not (address in inventory.paths or Path(address).expanduser().is_file()):
            raise InputError(f"{address} names no keywords of {request.source}.")
        wanted, role = parse_target(key)
        for (split, _), variable in keywords.items():
            if wanted in (None, split):
                result.roles[split, role] = variable
    if keywords:
        _account_for_xml(inventory, request, result)
    return result


def _account_for_xml(inventory: Inventory, request: Request, result: FeaturePlan) -> None:
    lists = [file for file in inventory.skipped if file.endswith(".xml")]
    if len(lists) == 1:
        del inventory.skipped[lists[0]]
    if request.source and request.source.is_file():
        lists = lists or [str(path) for path in request.source.parent.glob("*.xml")]
    modalities = {role for _, role in result.roles if is_modality(role)}
    if len(modalities) == 1 and lists:
        command = request.answered(Answer(mapping={"text": lists[0]})).command_line()
        overwrite = "" if "overwrite" in request.other_options else " --overwrite"
        warn(
            "The keywords are the labels, and there is one modality. To retrieve between it and "
            f"the keywords, make them the text too:\n  {command}{overwrite}"
        )
