"""Rows as they are, for modalities that already share a space."""

from dxm._data.matrices import Matrix, dense, unit_rows
from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.hooks import Embedding
from dxm._estimator.training_set import Profile, TrainingSet
from dxm._methods.base import BuiltIn, with_parameters
from dxm._store.store import Folder


@with_parameters
class Cosine(BuiltIn):
    """Rows as they are, ranked by cosine: for modalities that already share a space.

    It learns nothing, and needs neither labels nor a training split. Use it for the embeddings of
    a two-tower model, as from ``dxm extract --encoder siglip``.
    """

    _name = "cosine"
    supervised = False
    learns_nothing = True
    random_state = 0  # nothing is drawn

    def select_rows(self, data: TrainingSet) -> TrainingSet:
        name = parameters.name_of(type(self))
        if len(data.features) < self._fewest_modalities:
            raise InputError(f"{name} needs two or more modalities, but there is one.")
        if len(set(data.widths.values())) > 1:
            listed = ", ".join(f"{m} has {width}" for m, width in data.widths.items())
            raise InputError(
                f"{name} compares rows as they are, so every modality needs the same features, "
                f"but {listed}. Extract them with a two-tower model, as in --encoder siglip, or "
                "use a method that learns a shared space, such as ksrsm."
            )
        return data

    def _survey(self, data: TrainingSet) -> dict[str, Profile]:
        """Any values will do, so none is read."""
        return {m: Profile(width, False, False) for m, width in data.widths.items()}

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        pass

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        return Embedding(dense(unit_rows(rows)))

    def _preprocessing(self) -> str:
        return "Rows are scaled to unit length. Nothing is learned from any split"
