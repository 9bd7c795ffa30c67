"""The encoders by name: dxm's own, those of installed packages, and any ``module:Class``."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from dxm._encoders.built_in import BuiltInEncoder
from dxm._encoders.pretrained.encoder import Pretrained, not_two_towers
from dxm._encoders.visual_words import Sift
from dxm._encoders.words import BagOfWords, TfIdf, Topics
from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._plugins.registry import Registry, Wording
from dxm.base import Encoder

#: Those that are chosen by their own names. A pretrained one is chosen by its model's.
NAMED: dict[str, type[BuiltInEncoder]] = {
    cls._name: cls for cls in (Sift, BagOfWords, TfIdf, Topics)
}
ENCODERS = Registry(
    base=Encoder,
    group="dxm.encoders",
    built_in=NAMED,
    unlisted={Pretrained._name: Pretrained},
    described=("modality",),
    wording=Wording(
        a_plug_in="An encoder",
        needs_code=(
            "Raw items need the code of {name}, which {store} doesn't hold, and dxm imports "
            "nothing on a store's word. Name it with --encoder {address}, or in Python with "
            "encoders=[{cls}]."
        ),
        edited="The code of {name} has changed since it made the features for {store}",
        differs="now gives other features. Extract and fit again",
        agrees="It still gives the same features for a few of the items.",
    ),
)
SHORT_NAMES = {"siglip": "google/siglip-base-patch16-224"}

#: A name, a folder, ``"module:Class"``, a class or an instance.
EncoderLike: TypeAlias = str | os.PathLike[str] | Encoder | type[Encoder]


def encoder_class(encoder: EncoderLike) -> type[Encoder]:
    """A name that is no other encoder's is taken for a pretrained model's."""
    if not isinstance(encoder, str | os.PathLike):
        return ENCODERS.class_of(encoder)
    name = os.fspath(encoder)
    kind, _, rest = name.partition(":")
    names_a_class = rest[:1].isupper()  # as lda:Mine does, in a user's lda.py
    if kind in NAMED and not names_a_class:
        return NAMED[kind]
    if os.path.isdir(os.path.expanduser(name)):
        return Pretrained
    return ENCODERS.find(name) or Pretrained


def as_encoder(encoder: EncoderLike, modality: str, seed: int = 0) -> Encoder:
    """A fresh, checked encoder for this modality. ``seed`` is for dxm's own."""
    cls = encoder_class(encoder)
    fresh: Any
    if isinstance(encoder, Encoder):
        fresh = parameters.unfitted_copy(encoder)
    elif isinstance(encoder, str | os.PathLike) and issubclass(cls, BuiltInEncoder):
        fresh = cls(**_params_in_name(cls, os.fspath(encoder), modality, seed))
    else:
        fresh = _with_defaults(cls)
    _require_modality(fresh, modality)
    if not isinstance(fresh.fit_items, int | None) or (fresh.fit_items or 0) < 0:
        raise InputError(
            f"{parameters.name_of(cls)}.fit_items must be a whole number of items, not "
            f"{fresh.fit_items!r}."
        )
    parameters.as_json(fresh)  # refuses a parameter that can't be stored
    if isinstance(fresh, BuiltInEncoder):
        fresh._require_packages()
    return fresh


def _params_in_name(
    cls: type[BuiltInEncoder], name: str, modality: str, seed: int
) -> dict[str, Any]:
    if cls is Pretrained:
        return {"source": _source(name), "modality": modality}
    params = {}
    kind, colon, size = name.partition(":")
    if colon:
        if not size.isdecimal() or int(size) < 1:
            raise InputError(f"{name!r} needs a size of 1 or more, as in {kind}:100.")
        params["size"] = int(size)
    if "random_state" in parameters.defaults(cls):
        params["random_state"] = seed
    return params


def _source(name: str) -> str:
    folder = Path(name).expanduser()
    # A folder that only shares a short name, such as the output, mustn't hide the model.
    if name in SHORT_NAMES and not (folder / "config.json").exists():
        return SHORT_NAMES[name]
    return str(folder.absolute()) if folder.is_dir() else name


def as_tower(encoder: EncoderLike, modality: str) -> Encoder:
    """One side of an encoder that must serve both modalities."""
    cls = encoder_class(encoder)
    owner = encoder if isinstance(encoder, Encoder) else cls
    if owner.modality is not None:
        raise not_two_towers(encoder if isinstance(encoder, str) else parameters.name_of(cls))
    tower = as_encoder(encoder, modality)
    if isinstance(tower, Pretrained):
        tower.needs_two_towers = True
    return tower


def _with_defaults(cls: type[Encoder]) -> Encoder:
    for key, default in parameters.defaults(cls).items():
        if default is parameters.REQUIRED:
            raise InputError(
                f"{parameters.name_of(cls)} has no default for {key}. Give it one, or in Python "
                f"pass an instance, as in {cls.__name__}({key}=...)."
            )
    return parameters.build(cls, {})


def _require_modality(encoder: Encoder, modality: str) -> None:
    if encoder.modality in (None, modality):
        return
    suitable = [name for name, cls in NAMED.items() if cls.modality == modality]
    raise InputError(
        f"{parameters.name_of(type(encoder))} is no {modality} encoder: its modality is "
        f"{encoder.modality!r}. Use {', '.join(suitable)}, a pretrained model or a class of your "
        "own."
    )


def encoders(name: str | None = None) -> dict[str, dict[str, Any]]:
    """Each encoder's modality, summary, documentation and default parameters; or one encoder's.

    The list holds the built-in encoders and those of installed packages. ``extract`` also takes
    any pretrained model, by its Hugging Face name or its folder.

    Examples
    --------
    >>> import dxm
    >>> lda = dxm.encoders()["lda"]
    >>> lda["modality"], lda["params"]["size"]
    ('text', 100)
    """
    if not name:
        return ENCODERS.describe_all()
    cls = encoder_class(name)
    if cls is Pretrained:
        raise ENCODERS.unknown("There is no listed encoder", name)
    return {name: ENCODERS.describe(cls)}
