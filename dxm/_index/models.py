"""An index's model and encoders. Each is loaded when it is first needed, and then kept."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from dxm._data.image_addresses import ImageAddress
from dxm._data.matrices import Matrix, distinct_rows, row_digests, row_lengths
from dxm._errors import collected_warnings, warn
from dxm._estimator.encoding import embed_for_ranking, matching_rows, with_warning
from dxm._estimator.hooks import Embedding
from dxm._estimator.tags import has_tag
from dxm._forking import ForkSafeLock
from dxm._index.items import Card, new_card
from dxm._index.ranker import one_at_a_time
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import NamedEncoders, StoredEncoder, encoders_of, named_classes
from dxm._plugins.stored_model import model_for_encoding, model_for_ranking
from dxm._store.manifests import IndexManifest
from dxm._store.store import Store
from dxm.base import Method

QUOTED = 30  # characters of a long query


class Models:
    """They last through appends and removals, which leave the edition as it is."""

    def __init__(
        self,
        store: Store[IndexManifest],
        method: MethodLike | None,
        encoders: NamedEncoders,
        device: str,
    ) -> None:
        self._store = store
        self._method = method
        self._encoder_classes = named_classes(store, encoders)
        self._device = device
        self._widths = {name: one.features for name, one in store.manifest.modalities.items()}
        self._models: dict[bool, Method] = {}
        self._encoders: dict[str, StoredEncoder] = {}
        self._rare_things: dict[str | None, np.ndarray | None] = {}
        self._lock = ForkSafeLock()

    def serve(self, store: Store[IndexManifest]) -> bool:
        ours, theirs = self._store.manifest, store.manifest
        return (ours.model, ours.encoders) == (theirs.model, theirs.encoders)

    def model(self, encodes: bool = False) -> Method:
        """To rank stored vectors, most users' methods need none of their code."""
        with self._lock:
            if True in self._models:
                return self._models[True]
            encodes = encodes or not self._store.manifest.source_hash
            if encodes not in self._models:
                model_for = model_for_encoding if encodes else model_for_ranking
                self._models[encodes] = model_for(self._store, self._method).load()
            return self._models[encodes]

    def embed(self, features: Any, source: str, target: str | None) -> Embedding:
        """As queries for ``target``, or without one as gallery items."""
        model = self.model(encodes=True)
        rows = matching_rows(self._widths, features, source, target)
        with nullcontext() if has_tag(type(model), "thread_safe") else one_at_a_time:
            return with_warning(embed_for_ranking(model, rows, source, target), source)

    def features(self, modality: str, items: list[ImageAddress]) -> tuple[list[Card], Matrix]:
        """Of texts or images. Only this modality's encoder is loaded."""
        with one_at_a_time:
            if modality not in self._encoders:
                classes = self._encoder_classes
                self._encoders |= encoders_of(self._store, [modality], classes, self._device)
            features, previews = self._encoders[modality].encode(items)
        names = [str(item) for item in items]
        if modality == "text":
            self._warn_if_cut_short(names)
        lacking = "word" if modality == "text" else "feature"
        for row in np.flatnonzero(row_lengths(features) == 0):
            name = names[row]
            warn(f"{name!r} has no {lacking} that the encoder knows, so its hits are arbitrary.")
        cards = [new_card(name, preview) for name, preview in zip(names, previews, strict=True)]
        return cards, features

    def characters_read(self, text: str) -> int:
        """How much counted of a text that ``features`` was given."""
        with one_at_a_time:
            return self._encoders["text"].characters_read(text)

    def _warn_if_cut_short(self, texts: list[str]) -> None:
        for text in texts:
            if (count := self.characters_read(text)) < len(text):
                start, end = text[:QUOTED].rstrip(), text[:count][-QUOTED:].strip()
                warn(
                    f"The query {start + '…'!r} is too long, and was cut short. Nothing after "
                    f"{'…' + end!r} counts."
                )

    def rare_things(self, target: str | None) -> np.ndarray | None:
        """Typed queries for things that the index is unlikely to hold, as ``embed`` gives them.

        None if the encoder can't tell them apart, as when it counts words and knows few of these.
        """
        if target not in self._rare_things:
            self._rare_things[target] = self._embed_rare_things(target)
        return self._rare_things[target]

    def _embed_rare_things(self, target: str | None) -> np.ndarray | None:
        try:
            with collected_warnings():  # they would be about nothing that the user asked for
                with one_at_a_time:
                    features = self._encoders["text"].rare_things()
                known, _ = distinct_rows(row_digests(features))
                if 2 * len(known) < features.shape[0]:
                    return None
                return self.embed(features[known], "text", target).vectors
        except Exception:
            if not self._encoders["text"].source_hash:
                raise
            return None  # a user's encoder needn't take every text
