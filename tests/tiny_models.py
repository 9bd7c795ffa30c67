"""Tiny models with random weights, saved as Hugging Face saves real ones."""

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.storing import from_tree
from dxm._plugins.encoders import as_encoder
from dxm._store.files import Files
from dxm._store.store import temporary_directory
from dxm._store.trees import StoredTree

WORDS = "[PAD] [UNK] [CLS] [SEP] a red bus two boats owl asleep passage query : Red"
TEXTS = ["a Red bus", "two boats", "owl", "a red owl asleep " * 30, "two red boats", ""]
LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VOCABULARY = {"vocab_size": 16, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
PATCHES = {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def images():
    rng = np.random.default_rng(0)
    shapes = [(40, 60, 3), (70, 30, 3), (40, 60, 3)]
    return [Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)) for shape in shapes]


def tokenizer(marks=True, **options):
    ids = {word: i for i, word in enumerate(WORDS.split())}
    words = Tokenizer(models.WordLevel(ids, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if marks:
        words.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special, **options)


def letters():
    """transformers gives SigLIP 2 this class of tokenizer, whichever was saved."""
    pieces = ["<pad>", "<unk>", "<bos>", "<eos>", "<mask>", *"▁abdelorstu"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    return transformers.Siglip2Tokenizer(vocab=ids, merges=[], padding_side="right")


def build(name, **config):
    torch.manual_seed(0)
    cls = getattr(transformers, name)
    return cls(cls.config_class(**config)).eval()


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def bert(folder, name="BertModel"):
    model = build(name, **LAYERS, vocab_size=16, max_position_embeddings=100)
    return save(folder, model, tokenizer(model_max_length=100))


def processor(name="ViT", **options):
    return getattr(transformers, f"{name}ImageProcessorPil")(**options)


def two_towers(family):
    """The model and its image processor."""
    text = {**LAYERS, **VOCABULARY, "max_position_embeddings": 64}
    vision = {**LAYERS, **PATCHES}
    if family == "Siglip2":
        vision = {**LAYERS, "patch_size": 8, "num_patches": 16}
        preparer = processor(family, patch_size=8, max_num_patches=16)
    elif family == "Siglip":
        preparer = processor(family, size=SQUARE)
    else:
        preparer = processor("CLIP", size={"shortest_edge": 32}, crop_size=SQUARE)
    projection = {} if family.startswith("Siglip") else {"projection_dim": 12}
    return build(f"{family}Model", text_config=text, vision_config=vision, **projection), preparer


def fitted(source, modality):
    return as_encoder(source, modality).fit([])


def stored(tree):
    """The encoder as a job gets it from a store."""
    with temporary_directory() as folder:
        return from_tree(Pretrained, StoredTree(Files.at(folder), "encoder").save(tree).load())


def features(source, modality, items):
    """The stored encoder's features, which must be the same for each item alone."""
    encoder = stored(fitted(source, modality)._to_tree())
    together = encoder.transform(items)
    alone = np.vstack([encoder.transform([item]) for item in items])
    np.testing.assert_allclose(together, alone, atol=1e-5)
    return together
