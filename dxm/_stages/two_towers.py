"""The model of an index that is begun without one: an encoder's two towers, and ``cosine``."""

from dxm._baselines.cosine import Cosine
from dxm._data.image_addresses import ImageAddress
from dxm._encoders.features import MODALITIES
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.recipe import INT8
from dxm._errors import InputError
from dxm._estimator.fitting import fit_for_job
from dxm._estimator.storing import put_model
from dxm._estimator.training_set import TrainingSet
from dxm._plugins.encoders import EncoderLike, as_tower, encoder_class
from dxm._plugins.stored_encoder import EncoderSpec, StoredEncoder
from dxm._runtime.tasks import run_task
from dxm._stages.checking import Checked
from dxm._stages.extraction import store_encoder
from dxm._stages.job import Job, begin_job
from dxm._store.manifests import Identity, IndexManifest, Manifest
from dxm._store.selections import Filled
from dxm._store.store import Store
from dxm._store.transaction import Transaction

DEFAULT_ENCODER = "siglip"
#: A user's encoder is tried on this, where there are no captions.
ANY_TEXT = "A photograph."


def towers_of(named: list[EncoderLike], precision: str) -> dict[str, EncoderSpec]:
    encoder, *others = named or [DEFAULT_ENCODER]
    if others:
        raise InputError("Without a model, name one --encoder, which serves images and texts.")
    return {m: EncoderSpec.of(as_tower(encoder, m), m, 0, precision) for m in MODALITIES}


def without_pretrained(
    store: Store[Manifest], named: list[EncoderLike], precision: str
) -> list[EncoderLike]:
    """The command that began an index names its encoder again, which must be the stored one."""
    own = [one for one in named if encoder_class(one) is not Pretrained]
    held = {entry.name for entry in store.manifest.encoders.values()}
    wanted = {towers_of([one], precision)["image"].name for one in named if one not in own}
    lacks_precision = precision == INT8 and not any(name.endswith(INT8) for name in held)
    if held and (lacks_precision or not wanted <= held):
        raise InputError(
            f"{store.files} encodes with {' and '.join(sorted(held))}. Leave out --encoder and "
            "--precision to go on with that, or index anew with --overwrite."
        )
    return own


def begin_index(
    out: Transaction, towers: dict[str, EncoderSpec], checked: Checked, device: str
) -> Job[IndexManifest]:
    """The towers are stored in the index itself, so there is no other copy."""

    def put_towers(store: Store[IndexManifest]) -> None:
        entries = store.manifest.encoders = {}
        for modality, spec in towers.items():
            items = checked.items(modality) or [ANY_TEXT] * (modality == "text")
            if items or spec.is_pretrained:
                entries[modality] = store_encoder(spec, items, 0, store.folder)
        spec = towers[next(filter(checked.items, towers))]
        tree = entries[spec.modality].state
        encoder = StoredEncoder(tree, spec.modality, spec.source_hash, spec.code, device)
        width = run_task("try-encoder", _width, encoder, checked.items(spec.modality)[0])
        # It reads only the rows' widths and classes.
        features = dict.fromkeys(towers, Filled((len(checked.rows), width), 0.0))
        method = Cosine()
        fit_for_job(method, TrainingSet.of(features, checked.rows.labels), store.folder)
        put_model(method, store, None)
        store.manifest.training = None

    encoders = {modality: spec.identity for modality, spec in towers.items()}
    return begin_job(out, IndexManifest, Identity(method="cosine", encoders=encoders), put_towers)


def _width(encoder: StoredEncoder, item: ImageAddress) -> int:
    features, _ = encoder.encode([item])
    return int(features.shape[1])
