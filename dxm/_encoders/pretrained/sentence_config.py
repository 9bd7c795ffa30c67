"""A recipe from the files that sentence-transformers writes. What isn't known here is refused."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxm._encoders.pretrained.checkpoints import Repository
from dxm._encoders.pretrained.recipe import LONGEST_TEXT, Recipe
from dxm._errors import InputError
from dxm._store.files import leaves_its_folder

NO_LIMIT = 1 << 30  # tokenizers say 10³⁰, which they can't take as an argument
DOCUMENT_PROMPTS = ("document", "passage", "corpus")
#: Early versions named the transformer's settings after its architecture.
ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
#: Older files have a flag for each way of pooling. Results are joined in this order.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
#: Settings that dxm can follow only while they are empty or have these values.
USUAL_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
USUAL_LAYER = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}
#: Those of the transformer that are followed, or that change no text's plain embedding.
FREE_SETTINGS = ("max_seq_length", "do_lower_case", "unpad_inputs", "query_length")


@dataclass(frozen=True)
class Module:
    kind: str
    folder: str


def modules_of(repository: Repository) -> list[Module]:
    """Empty for a model that sentence-transformers didn't save."""
    modules = []
    for listed in repository.document("", "modules.json") or []:
        is_standard = listed["type"].startswith("sentence_transformers.")
        kind = listed["type"].rpartition(".")[2] if is_standard else listed["type"]
        if leaves_its_folder(listed["path"]):
            raise InputError(f"its modules.json names {listed['path']!r}, outside the model")
        modules.append(Module(kind, listed["path"]))
    return modules


def require_kinds(modules: list[Module], known: tuple[str, ...]) -> None:
    for module in modules:
        if module.kind not in known:
            raise InputError(f"its modules.json has a {module.kind}, which dxm can't run there")


def require_sentence_model(modules: list[Module]) -> None:
    require_kinds(modules[:1], ("Transformer",))
    require_kinds(modules[1:2], ("Pooling",))
    require_kinds(modules[2:], ("Dense", "LayerNorm", "Normalize", "Dropout"))
    if len(modules) == 1:
        raise InputError("its modules.json has no Pooling")


def recipe_for(
    repository: Repository, modules: list[Module], config: Any, tokenizer: Any
) -> Recipe:
    longest = _longest(config, tokenizer)
    if not modules:
        return Recipe(length=min(longest, LONGEST_TEXT))
    settings = _transformer_settings(repository, modules[0])
    pooling = _required_config(repository, modules[1])
    overall = repository.document("", "config_sentence_transformers.json") or {}
    layers = [_layer(repository, module) for module in modules[2:] if module.kind != "Dropout"]
    if overall.get("truncate_dim"):
        layers.append({"kind": "truncate", "width": overall["truncate_dim"]})
    return Recipe(
        length=settings.get("max_seq_length") or longest,
        lower_case=bool(settings.get("do_lower_case")),
        prompt=_prompt(overall),
        include_prompt=pooling.get("include_prompt", True),
        pooling=_pooling_modes(pooling),
        layers=layers,
    )


def _longest(config: Any, tokenizer: Any) -> int:
    limits = (tokenizer.model_max_length, getattr(config, "max_position_embeddings", 0), NO_LIMIT)
    return int(min(limit for limit in limits if limit and limit > 0))


def _transformer_settings(repository: Repository, module: Module) -> dict[str, Any]:
    for architecture in ARCHITECTURES:
        name = f"sentence_{architecture}_config.json"
        if settings := repository.document(module.folder, name):
            _require_usual(module, settings, FREE_SETTINGS, USUAL_TRANSFORMER)
            return settings
    return {}


def _require_usual(
    module: Module, settings: dict[str, Any], free: tuple[str, ...], usual: dict[str, Any]
) -> None:
    for name, value in settings.items():
        if value and name not in free and value != usual.get(name):
            raise InputError(f"its {module.kind} sets {name} to {value!r}, which dxm can't follow")


def _required_config(repository: Repository, module: Module) -> dict[str, Any]:
    config = repository.document(module.folder, "config.json")
    if config is None:
        raise InputError(f"{module.folder}/config.json is missing")
    return config


def _prompt(overall: dict[str, Any]) -> str:
    prompts = overall.get("prompts") or {}
    if default := overall.get("default_prompt_name"):
        return prompts[default] or ""
    return next((prompts[name] for name in DOCUMENT_PROMPTS if prompts.get(name)), "")


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or "mean"
    return [modes] if isinstance(modes, str) else modes


def _layer(repository: Repository, module: Module) -> dict[str, Any]:
    if module.kind == "Dense":
        return _dense(repository, module)
    if module.kind == "LayerNorm":
        weights = _weights(repository, module, "norm", ["weight", "bias"])
        return {"kind": "layer_norm", "weights": weights}
    # Most have no file, so one that is out of reach is no cause for a warning.
    config = Repository(repository.source).document(module.folder, "config.json")
    _require_usual(module, config or {}, (), USUAL_LAYER)
    return {"kind": "normalize"}


def _dense(repository: Repository, module: Module) -> dict[str, Any]:
    config = _required_config(repository, module)
    followed = ("in_features", "out_features", "bias", "activation_function")
    _require_usual(module, config, followed, USUAL_LAYER)
    activation = config.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.nn."):
        raise InputError(f"dxm doesn't know the activation {activation}")
    names = ["weight", "bias"] if config.get("bias", True) else ["weight"]
    return {
        "kind": "dense",
        "activation": activation.rpartition(".")[2],
        "weights": _weights(repository, module, "linear", names),
    }


def _weights(
    repository: Repository, module: Module, part: str, names: list[str]
) -> dict[str, np.ndarray]:
    from safetensors.torch import load_file

    path = repository.find(module.folder, "model.safetensors")
    if path is None:
        raise InputError(f"{module.folder} has no model.safetensors, and dxm reads no pickles")
    stored = load_file(path)
    for name in names:
        if f"{part}.{name}" not in stored:
            raise InputError(f"{module.folder} lacks the weight {part}.{name}")
    return {name: stored[f"{part}.{name}"].float().numpy() for name in names}
