"""A fitted estimator as a tree, and back. The tree names the class, but has none of its code."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from dxm._errors import InputError, warn
from dxm._estimator import parameters, probe
from dxm._estimator.fitting import fitted_on
from dxm._estimator.hooks import MethodHooks
from dxm._estimator.state import learned, pack_attributes, unpack
from dxm._estimator.tags import SCORING, defining_class, is_symmetric, running
from dxm._estimator.training_set import FittedOn
from dxm._store.files import Location
from dxm._store.legacy import upgrade_model
from dxm._store.manifests import Modality, ModelManifest, Training
from dxm._store.store import Store
from dxm._store.transaction import writing
from dxm._store.trees import decode, encode
from dxm._user_code.classes import is_outside
from dxm._user_code.source import source_of

M = TypeVar("M", bound=MethodHooks)
T = TypeVar("T")

RANKED_BY = (*SCORING, "score_terms", "term_within", "make_explainer", "unit_scale")


def source_hash(cls: type) -> str | None:
    return source_of(cls).hash if is_outside(cls) else None


def save(method: MethodHooks, location: Location, overwrite: bool) -> None:
    encoders = fitted_on(method).encoders
    with writing(location, overwrite) as output:
        if output.existing and not overwrite:
            raise InputError(f"{output.files} exists. Pass overwrite=True to replace it.")
        store = output.new(ModelManifest)
        put_model(method, store, source_hash(type(method)))
        for modality, held in encoders.items():
            tree = store.folder.tree(f"encoder.{modality}").save(held.state)
            store.manifest.encoders[modality] = held.entry.model_copy(update={"state": tree})
        store.manifest.complete = True
        output.publish(store)


def put_model(method: MethodHooks, store: Store[Any], source: str | None) -> None:
    """Write the model into a store, and describe it in the manifest."""
    cls = type(method)
    fitted = fitted_on(method)
    training = training_of(method)
    tree = store.folder.tree("model")
    if source or "_profiles_" not in learned(method):  # a built-in's tell what it was fitted on
        content = _tree_with_probe(method)
        tree.save(content)
        _require_same_behaviour(method, from_tree(cls, tree.load()), content["probe"], training)
    else:
        params = parameters.as_json(method)
        tree.save({"method": parameters.name_of(cls), "params": params, "state": learned(method)})
    manifest: ModelManifest = store.manifest
    manifest.method = parameters.name_of(cls)
    manifest.source_hash = source
    manifest.params = parameters.as_json(method)
    manifest.classes = fitted.classes
    manifest.modalities = {m: Modality(features=width) for m, width in fitted.widths.items()}
    manifest.symmetric = is_symmetric(cls)
    if training.atom_usage:  # stored now, or it would be again with each version of the manifest
        usage = encode(training.atom_usage, store.files, f"{store.folder.path}/training.atom_usage")
        training.atom_usage = decode(usage, store.files, lazy=True)
    manifest.training = training
    manifest.model = tree


def training_of(method: MethodHooks) -> Training:
    with running(method, "describe_fit"):
        facts = dict(method.describe_fit())
    known = {"samples": fitted_on(method).samples}
    known |= {key: facts.pop(key) for key in Training.model_fields if key in facts}
    others = {str(key): str(value) for key, value in facts.items()}
    training = Training.checked(known | {"facts": others}, f"{type(method).__name__}.describe_fit")
    training.notes[:0] = fitted_on(method).notes
    return training


def _tree_with_probe(method: MethodHooks) -> dict[str, Any]:
    name = parameters.name_of(type(method))
    fitted = fitted_on(method)
    return {
        "method": name,
        **serialise(method, parameters.values(method)),
        "fitted_on": {
            "widths": fitted.widths,
            "classes": fitted.classes,
            "samples": fitted.samples,
        },
        "scored_as": _scored_as(method),
        "probe": {"rows": fitted.first_rows, "outputs": probe.outputs(method, fitted.first_rows)},
    }


def _scored_as(method: MethodHooks) -> dict[str, Any] | None:
    """The class of dxm's that can rank this method's vectors where the user's code is absent."""
    cls = type(method)
    if any(is_outside(defining_class(cls, name)) for name in RANKED_BY):
        return None
    parent = next(base for base in cls.__mro__ if not is_outside(base))
    params = {name: getattr(method, name) for name in parameters.defaults(parent)}
    return {"method": parameters.name_of(parent), "params": parameters.plain(params)}


def _require_same_behaviour(
    fitted: MethodHooks, loaded: MethodHooks, tried: dict[str, Any], training: Training
) -> None:
    """Jobs use the stored model, so it must do what the fitted one does."""
    name = parameters.name_of(type(fitted))
    rows, expected = tried["rows"], tried["outputs"]
    if not probe.agree(expected, probe.outputs(fitted, rows)):
        _add_note(training, f"{name} gives other vectors or scores each time for the same rows.")
        return
    if not probe.agree(expected, probe.outputs(fitted, rows, block_rows=3)):
        _add_note(
            training,
            f"What {name} gives for a row depends on the other rows in its block, so its scores "
            "depend on the size of the blocks.",
        )
    require_same_when_loaded(
        fitted, loaded, lambda model: probe.agree(expected, probe.outputs(model, rows))
    )


def _add_note(training: Training, note: str) -> None:
    warn(note)
    training.notes.append(note)


def from_tree(cls: type[M], saved: dict[str, Any]) -> M:
    model = deserialise(cls, saved)
    upgrade_model(model.__dict__)
    if "fitted_on" in saved:
        model._fitted_on = FittedOn(**saved["fitted_on"], first_rows=saved["probe"]["rows"])
    else:  # a built-in method keeps these facts among its attributes
        state = saved["state"]
        widths = {modality: profile.features for modality, profile in state["_profiles_"].items()}
        model._fitted_on = FittedOn(widths, list(map(str, state["classes_"])), state["n_samples_"])
    return model


# What methods and encoders share: parameters and learned attributes


def serialise(estimator: object, params: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a tree from which ``deserialise`` makes the estimator again."""
    name = parameters.name_of(type(estimator))
    return {
        "params": pack_attributes(params, name),
        "state": pack_attributes(learned(estimator), name),
    }


def deserialise(cls: type[T], tree: Mapping[str, Any]) -> T:
    estimator = parameters.build(cls, unpack(tree["params"]))
    vars(estimator).update(unpack(tree["state"]))
    return estimator


def require_same_when_loaded(fitted: T, loaded: T, passes_probe: Callable[[T], bool]) -> None:
    """Jobs use the stored estimator, so it must do what the fitted one does."""
    lost = _lost_attributes(fitted, loaded)
    cause = f"it lacks what was in {', '.join(lost)}" if lost else "it may keep something elsewhere"
    refusal = InputError(
        f"{parameters.name_of(type(fitted))} behaves differently once it is stored and loaded: "
        f"{cause}. Only attributes whose names end in _ are stored."
    )
    try:
        is_same = passes_probe(loaded)
    except Exception as error:
        if not lost:
            raise
        raise refusal from error
    if not is_same:
        raise refusal


def _lost_attributes(fitted: object, loaded: object) -> list[str]:
    return [
        name
        for name, value in vars(fitted).items()
        if not name.endswith("_") and name != "_fitted_on"
        if name not in vars(loaded) or not parameters.same(value, vars(loaded)[name])
    ]
