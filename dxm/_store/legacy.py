"""What stores of formats 1 and 2 lack. It is filled in as they load, and nothing is written."""

from typing import Any

from dxm._store.documents import digest

#: Format 2 put this in the place of an index's fingerprint once rows had been taken out.
ROWS_WERE_REMOVED = digest("no longer one collection")


def upgrade_manifest(manifest: dict[str, Any]) -> None:
    """Bring a decoded manifest to today's form.

    An old index gets a new version when its rows change, but keeps its segments and its identity.
    So each step goes by the fields that it finds, and not by the version.
    """
    if "pending" in manifest and not isinstance(manifest["pending"], list):
        manifest["pending"] = [manifest["pending"]] if manifest["pending"] else []
    for segment in [*manifest.get("segments", ()), *manifest.get("pending", ())]:
        if not segment.get("split") and not segment.get("splits"):
            # Format 1 tells it by the end of the origin, or by the name of a run's own segment.
            segment["split"] = (segment.get("origin") or segment["name"]).rpartition("/")[2]
    if (manifest.get("identity") or {}).get("collection fingerprint") == ROWS_WERE_REMOVED:
        manifest["has_unrecorded_removals"] = True


def upgraded_encoder(tree: dict[str, Any]) -> dict[str, Any]:
    """A built-in encoder's tree. Models were fitted on its features, so those must not change."""
    if tree["kind"] in ("bow", "tfidf", "lda"):
        return {"tokens": "letters", **tree}  # scikit-learn's pattern for words
    if tree["kind"] == "pretrained":
        return {"recipe": {"format_1": True}, **tree}
    return tree


def upgrade_record(node: dict[str, Any]) -> dict[str, Any]:
    """Today's form of a record in a stored tree, before it is decoded. ``"@"`` is its tag."""
    if node.get("@") != "pairing":
        return node
    # Format 1's pair model was a single linear space, whose cosine was cubed.
    part = {"@": "pair_part", "share": 1.0, "projections": node["projections"]}
    return {
        "@": "pair_mix",
        "weight": node["weight"],
        "space": {"@": "pair_space", "parts": [part]},
        "power": 3,
        "factors": node["factors"],
    }


def upgrade_model(state: dict[str, Any]) -> None:
    """Add the learned attributes that a model of an earlier format lacks.

    A user's subclass of a built-in method has its own name, so each step goes by the attributes.
    """
    if "_profiles_" not in state:  # it owes nothing to a built-in method
        return
    added: dict[str, Any] = {}
    if "_pairing_" in state:  # a method that scores classes
        added |= {"_choices_": {}, "_calibrations_": None}
    if "_atoms_" in state or "_coders_" in state:  # either SRSM
        added |= {"_training_ids_": None}
    if "_coders_" in state:  # kernel SRSM
        added |= {"_is_shortened_": False, "_dampings_": {}, "_guessed_": 0}
    if "dictionaries_" in state and "mappings_" in state:  # SliM2 or SCDL
        added |= {"space_": "target", "_space_scores_": {}, "_is_refitted_": False}
    for name, value in added.items():
        state.setdefault(name, value)
