"""Opening a model and its preparer. Only safetensors are read, and none of its own code is run."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._store.arrays import CHUNK_VALUES, StoredArray
from dxm._store.store import temporary_directory

NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"

_environment_lock = threading.Lock()


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def open_config(source: str, folder: str = "") -> Any:
    configs = quiet_transformers().AutoConfig
    return configs.from_pretrained(source, subfolder=folder, trust_remote_code=False)


def open_preparer(source: str, modality: str, folder: str = "") -> Any:
    """The image processor or the tokenizer."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    transformers = quiet_transformers()
    preparer: Any = AutoImageProcessor if modality == "image" else transformers.AutoTokenizer
    return preparer.from_pretrained(source, subfolder=folder, trust_remote_code=False)


def open_model(source: str, class_name: str = "AutoModel", **options: Any) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    import torch

    with _without_conversion():
        model, report = getattr(quiet_transformers(), class_name).from_pretrained(
            source,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
            **options,
        )
    return model.eval(), set(report["missing_keys"])


@contextmanager
def _without_conversion() -> Iterator[None]:
    """For a model without safetensors, transformers would take those of an open pull request.

    If there were none, it would post the model's name to a service that opens one.
    """
    with _environment_lock:
        before = os.environ.get(NO_CONVERSION)
        os.environ[NO_CONVERSION] = "1"
        try:
            yield
        except OSError as error:
            if "use_safetensors" not in str(error):
                raise
            raise InputError("it has no safetensors weights, and dxm loads no pickle") from None
        finally:
            del os.environ[NO_CONVERSION]
            if before is not None:
                os.environ[NO_CONVERSION] = before


def require_weights(model: Any, missing: set[str], unused: tuple[str, ...] = ()) -> None:
    """transformers makes up what is missing. Only the ``unused`` parts may be so."""
    needed = sorted(name for name in missing if name.partition(".")[0] not in unused)
    if needed:
        raise InputError(
            f"its checkpoint lacks {len(needed)} of the weights of {type(model).__name__}, such "
            f"as {needed[0]}, so they would be random"
        )
    # Zeros give the same fingerprint each time. A missing weight may be tied to a loaded one.
    weights = model.state_dict()
    loaded = {weight.data_ptr() for name, weight in weights.items() if name not in missing}
    for weight in weights.values():
        if weight.data_ptr() not in loaded:
            weight.zero_()


def as_files(model: Any, preparer: Any) -> dict[str, np.ndarray]:
    with temporary_directory() as folder:
        model.save_pretrained(folder)
        preparer.save_pretrained(folder)
        files = [path for path in sorted(Path(folder).iterdir()) if path.is_file()]
        return {path.name: np.fromfile(path, np.uint8) for path in files}


def unpack_files(files: dict[str, np.ndarray | StoredArray], folder: str) -> None:
    """Write what ``as_files`` gave, during the seconds that the libraries take to import."""

    def write() -> None:
        for name, content in files.items():
            with Path(folder, Path(name).name).open("wb") as file:
                for start in range(0, len(content), CHUNK_VALUES):
                    file.write(content[start : start + CHUNK_VALUES].data)

    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(write)
        import transformers.modeling_utils  # noqa: F401

        written.result()
