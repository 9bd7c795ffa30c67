"""How the inputs and settings of two commands differ, in words."""

from typing import Any

from dxm._store.manifests import Identity


def changes(old: Identity, new: Identity) -> list[str]:
    before = old.model_dump(by_alias=True, exclude={"params", "source_hash"})
    after = new.model_dump(by_alias=True, exclude={"params", "source_hash"})
    found = _differences(before, after)
    if old.method == new.method:
        if old.source_hash != new.source_hash:
            found.append(f"the code of {new.method} has changed")
        # A parameter that a later version added has its default in the older store.
        old_params = new._default_params | (old.params or {})
        found += _differences(old_params, new.params or {})
    return found


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    found = []
    for key, value in before.items():
        if value == after.get(key) or repr(value) == repr(after.get(key)):  # NaN equals nothing
            continue
        if key.endswith("fingerprint"):
            found.append(f"{key} differs")
        else:
            found.append(f"{key} was {value!r}, now {after.get(key)!r}")
    return found
