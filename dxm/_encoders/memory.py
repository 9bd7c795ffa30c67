"""About how many bytes a worker needs for pretrained encoders. Others need none to speak of."""

from collections.abc import Iterable

from dxm._encoders.fitting import Choice
from dxm._encoders.loading import StoredEncoder
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.repository import Repository
from dxm._store.trees import arrays_in

RUNNING_BYTES = 400 << 20  # PyTorch, transformers, and a batch of images with its activations
#: A model is copied as it is stored, or as it is rounded to int8.
COPIES = 1.5


def memory_to_extract(choices: Iterable[Choice]) -> int:
    """From the checkpoints' sizes, before any is downloaded."""
    sources = [choice.params["source"] for choice in choices if choice.is_pretrained]
    return _for_models([Repository(source).weight_bytes() for source in sources])


def memory_to_encode(encoders: Iterable[StoredEncoder]) -> int:
    trees = [encoder.tree for encoder in encoders if encoder.code.load() is Pretrained]
    return _for_models([sum(array.nbytes for array in arrays_in(tree)) for tree in trees])


def _for_models(sizes: list[int]) -> int:
    """A worker keeps every model that it has loaded."""
    return int(RUNNING_BYTES + sum(sizes) + COPIES * max(sizes)) if sizes else 0
