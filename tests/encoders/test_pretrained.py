"""Pretrained encoders, against transformers' and sentence-transformers' own results."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sentence_transformers")

import tiny_models as tiny
import torch
import transformers
from helpers import command, refusal
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.numpy import load, load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import LAYERS, PATCHES, SQUARE, TEXTS

import dxm
from dxm._encoders.pretrained.checkpoints import Repository
from dxm._plugins.encoders import as_encoder


def close(found, expected):
    np.testing.assert_allclose(found, torch.as_tensor(expected).detach(), atol=1e-5)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def sentence_model(folder, *later, **options):
    transformer = modules.Transformer(tiny.bert(folder / "bert"))
    model = SentenceTransformer(modules=[transformer, *later], device="cpu", **options)
    model.save(str(folder / "model"), create_model_card=False)
    return folder / "model"


def assert_as_sentence_transformers(folder, **options):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **options)
    close(tiny.features(folder, "text", TEXTS), expected)


@pytest.mark.parametrize("family", ["Siglip", "Siglip2", "CLIP", "MetaClip2", "CLIPSeg"])
def test_two_towers_give_the_whole_models_embeddings(family, tmp_path):
    model, processor = tiny.two_towers(family)
    tokenizer = tiny.letters() if family == "Siglip2" else tiny.tokenizer()
    source = tiny.save(tmp_path, model, processor, tokenizer)
    options = {"truncation": True, "max_length": 64, "return_tensors": "pt"}
    if family.startswith("Siglip"):
        lowered = [text.lower() for text in TEXTS]
        tokens = tokenizer(lowered, padding="max_length", return_attention_mask=False, **options)
    else:
        tokens = tokenizer(TEXTS, padding=True, **options)
    expected = model(**tokens, **processor(images=tiny.images(), return_tensors="pt"))
    close(tiny.features(source, "image", tiny.images()), expected.image_embeds)
    close(tiny.features(source, "text", TEXTS), expected.text_embeds)

    names = load(tiny.fitted(source, "text").files_["model.safetensors"].tobytes())
    is_whole = family == "CLIPSeg"  # transformers has no class for its towers
    assert any(name.startswith("vis") for name in names) == is_whole


def test_one_encoder_for_both_modalities(tmp_path):
    source = tiny.save(tmp_path / "towers", *tiny.two_towers("Siglip"), tiny.tokenizer())
    for i, image in enumerate(tiny.images()):
        image.save(tmp_path / f"{i}.png")
    rows = [f"{i}.png,{TEXTS[i]},test" for i in range(3)]
    (tmp_path / "pairs.csv").write_text("\n".join(["image,text,split", *rows]))
    call = ("extract", tmp_path / "pairs.csv", "-o", tmp_path / "data", "--workers", 0)
    assert "--text-encoder" in refusal(*call, "--encoder", source, "--text-encoder", "bow")
    for one_tower in ("tfidf", tiny.bert(tmp_path / "bert")):
        assert "a tower for images and one for texts" in refusal(*call, "--encoder", one_tower)

    command(*call, "--encoder", source)
    dxm.run(tmp_path / "data", tmp_path / "run", "cosine")
    features = dxm.open_dataset(tmp_path / "data")["test"].features
    [found] = dxm.search(tmp_path / "run", text=TEXTS[0]).results
    expected = np.sort(features["image"][:] @ features["text"][0])[::-1]
    close([hit["score"] for hit in found["hits"]], expected.copy())


def test_words_search_photographs_that_have_no_captions(tmp_path):
    source = tiny.save(tmp_path / "towers", *tiny.two_towers("Siglip"), tiny.tokenizer())
    (tmp_path / "photos").mkdir()
    for i, image in enumerate(tiny.images()):
        image.save(tmp_path / "photos" / f"{i}.png")
    data = dxm.extract(tmp_path / "photos", tmp_path / "data", encoder=source, test_size=0)
    with pytest.raises(dxm.InputError, match="two or more modalities"):
        dxm.fit(data, tmp_path / "model", "cca")

    dxm.fit(data, tmp_path / "model", "cosine", split="all")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    [found] = dxm.search(tmp_path / "index", text=TEXTS[0]).results
    scores = {Path(hit["id"]).name: hit["score"] for hit in found["hits"]}
    expected = (
        tiny.features(source, "image", tiny.images()) @ tiny.features(source, "text", TEXTS)[0]
    )
    close([scores[f"{i}.png"] for i in range(3)], expected)
    strict = warnings.catch_warnings(action="error", category=dxm.DxmWarning)
    with strict, dxm.serve(tmp_path / "index", port=0):
        pass  # starting warns if an encoder can't answer


def test_siglip_is_a_short_name_unless_a_models_folder_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("siglip").mkdir()
    assert as_encoder("siglip", "text").source == "google/siglip-base-patch16-224"
    Path("siglip/config.json").touch()
    assert as_encoder("siglip", "text").source == str(tmp_path / "siglip")


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_a_default_prompt(include_prompt, tmp_path):
    pooling = modules.Pooling(16, modules.Pooling.POOLING_MODES, include_prompt=include_prompt)
    prompts = {"query": "query: ", "document": "passage passage: "}
    folder = sentence_model(tmp_path, pooling, prompts=prompts, default_prompt_name="query")
    assert_as_sentence_transformers(folder)


def test_layers_and_a_passage_prompt(tmp_path):
    layers = [
        modules.Dense(16, 12),
        modules.Dropout(),
        modules.LayerNorm(12),
        modules.Dense(12, 8, bias=False, activation_function=None),
        modules.Normalize(),
    ]
    options = {"prompts": {"passage": "passage: "}, "truncate_dim": 6}
    folder = sentence_model(tmp_path, modules.Pooling(16), *layers, **options)
    assert_as_sentence_transformers(folder, prompt_name="passage")


def test_older_files_and_the_fingerprint(tmp_path):
    folder = sentence_model(tmp_path, modules.Pooling(16))
    flags = {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    changes = [
        ("1_Pooling/config.json", {"word_embedding_dimension": 16, **flags}),
        ("sentence_bert_config.json", {"max_seq_length": 9}),
        ("sentence_bert_config.json", {"max_seq_length": 9, "do_lower_case": True}),
    ]
    fingerprints = {tiny.fitted(folder, "text")._fingerprint()}
    for name, content in changes:
        (folder / name).write_text(json.dumps(content))
        assert_as_sentence_transformers(folder)
        fingerprints.add(tiny.fitted(folder, "text")._fingerprint())
    assert len(fingerprints) == 4


def test_what_dxm_cannot_follow_is_refused(tmp_path):
    folder = sentence_model(tmp_path, modules.Pooling(16), modules.Dense(16, 4))

    def assert_refused(cause):
        with pytest.raises(dxm.InputError, match=cause):
            tiny.fitted(folder, "text")

    (folder / "2_Dense/model.safetensors").rename(folder / "2_Dense/pytorch_model.bin")
    assert_refused("no pickles")
    edit(folder / "2_Dense/config.json", activation_function="mine.Tanh")
    assert_refused("mine.Tanh")
    edit(folder / "sentence_bert_config.json", transformer_task="fill-mask")
    assert_refused("transformer_task")
    listed = json.loads((folder / "modules.json").read_text())
    listed[2]["type"] = "mine.Dense"
    (folder / "modules.json").write_text(json.dumps(listed))
    assert_refused("mine.Dense")


def test_a_file_out_of_reach_is_not_taken_for_absent(monkeypatch):
    def offline(*arguments):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    repository = Repository("nobody/nothing")
    assert repository.document("", "modules.json") is None
    assert repository.unreachable == ["modules.json"]


def test_a_model_without_safetensors_is_not_sent_for_conversion(tmp_path, monkeypatch):
    """The hub and the service are mocks, and nothing can connect."""
    config = tiny.build("BertModel", **LAYERS, vocab_size=16).config
    asked = []

    def convert(name, **options):
        asked.append(name)
        return None, "main", False

    def absent(*arguments, **options):
        raise LocalEntryNotFoundError("absent")

    monkeypatch.setattr("socket.socket.connect", lambda *arguments: pytest.fail("it connected"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", absent)
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", lambda *_, **__: config)
    monkeypatch.setattr(transformers.modeling_utils, "cached_file", lambda *_, **__: None)
    monkeypatch.setattr(transformers.modeling_utils, "auto_conversion", convert)
    monkeypatch.setattr(transformers.modeling_utils, "is_offline_mode", lambda: False)
    (tmp_path / "pairs.csv").write_text("text\na red boat\na blue bus\n")
    with pytest.raises(dxm.InputError) as raised:
        dxm.extract(tmp_path / "pairs.csv", tmp_path / "out", text_encoder="our-lab/secret-plan")
    assert asked == []
    assert "no safetensors weights" in str(raised.value)


def test_a_decoder_that_pads_on_the_left_and_has_no_marks(tmp_path):
    model = tiny.build("GPT2Model", n_embd=16, n_layer=1, n_head=2, **tiny.VOCABULARY)
    tokenizer = tiny.tokenizer(marks=False, padding_side="left")
    found = tiny.features(tiny.save(tmp_path, model, tokenizer), "text", TEXTS)
    close(found[:1], model(**tokenizer(TEXTS[:1], return_tensors="pt")).last_hidden_state.mean(1))
    assert not found[-1].any()


def test_only_unused_weights_may_be_missing(tmp_path):
    no_pooler = tiny.bert(tmp_path / "masked", "BertForMaskedLM")
    t5 = tiny.build("T5EncoderModel", d_model=16, d_ff=8, d_kv=4, num_layers=1, vocab_size=16)
    no_decoder = tiny.save(tmp_path / "t5", t5, tiny.tokenizer())
    for source in (no_pooler, no_decoder):
        assert len({tiny.fitted(source, "text")._fingerprint() for _ in range(2)}) == 1
    expected = t5(**tiny.tokenizer()(TEXTS[:1], return_tensors="pt")).last_hidden_state.mean(1)
    close(tiny.features(no_decoder, "text", TEXTS[:1]), expected)

    path = Path(no_pooler, "model.safetensors")
    weights = load_file(path)
    del weights["bert.encoder.layer.0.output.dense.weight"]
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(dxm.InputError, match="lacks 1 of the weights"):
        tiny.fitted(no_pooler, "text")


def test_beit_uses_its_trained_pooler(tmp_path):
    model = tiny.build("BeitForImageClassification", **LAYERS, **PATCHES)
    processor = tiny.processor(size=SQUARE)
    expected = model.beit(**processor(images=tiny.images(), return_tensors="pt")).pooler_output
    close(tiny.features(tiny.save(tmp_path, model, processor), "image", tiny.images()), expected)


def test_vit_mae_sees_every_patch(tmp_path):
    model = tiny.build("ViTMAEModel", **LAYERS, **PATCHES)
    processor = tiny.processor(size=SQUARE)
    found = tiny.features(tiny.save(tmp_path, model, processor), "image", tiny.images())
    model.config.mask_ratio = 0.0
    pixels = processor(images=tiny.images(), return_tensors="pt")
    close(found, model(**pixels).last_hidden_state[:, 0])


def test_images_are_not_padded_to_their_batch(tmp_path):
    model = tiny.build("ResNetModel", embedding_size=4, hidden_sizes=[8], depths=[1])
    processor = tiny.processor("Detr", size={"shortest_edge": 32, "longest_edge": 99})
    tiny.features(tiny.save(tmp_path, model, processor), "image", tiny.images())


def test_a_model_that_varies_is_refused(tmp_path, monkeypatch):
    source = tiny.bert(tmp_path)
    monkeypatch.setattr(transformers.BertModel, "eval", lambda self: self.train())
    with pytest.raises(dxm.InputError, match="other features each time"):
        tiny.fitted(source, "text")


def test_an_encoder_stored_without_a_recipe_gives_the_features_that_it_gave(tmp_path):
    """The release kept both towers, padded to the longest, and took BEiT's class token."""

    def released(modality, *parts):
        folder = Path(tiny.save(tmp_path / modality, *parts))
        files = {path.name: np.fromfile(path, np.uint8) for path in folder.iterdir()}
        return tiny.stored({"kind": "pretrained", "modality": modality, "files": files})

    siglip, _ = tiny.two_towers("Siglip")
    tokenizer = tiny.tokenizer(model_max_length=64)
    tokens = tokenizer(TEXTS[:3], padding=True, return_tensors="pt")
    found = released("text", siglip, tokenizer).transform(TEXTS[:3])
    close(found, siglip.get_text_features(**tokens).pooler_output)

    beit = tiny.build("BeitModel", **LAYERS, **PATCHES)
    processor = tiny.processor(size=SQUARE)
    pixels = processor(images=tiny.images(), return_tensors="pt")
    found = released("image", beit, processor).transform(tiny.images())
    close(found, beit(**pixels).last_hidden_state[:, 0])


def test_the_public_check(tmp_path):
    dxm.testing.check_encoder(tiny.bert(tmp_path / "bert"), modality="text")
    vit = tiny.build("ViTForImageClassification", **LAYERS, **PATCHES)
    source = tiny.save(tmp_path / "vit", vit, tiny.processor(size=SQUARE))
    dxm.testing.check_encoder(source, tiny.images())


def test_a_large_checkpoint_gets_fewer_and_larger_workers(tmp_path, monkeypatch):
    """On a laptop with 8 GB and 8 cores, for weights of the size of SigLIP's."""
    model = tiny.save(tmp_path / "model", *tiny.two_towers("Siglip"))
    os.truncate(Path(model, "model.safetensors"), 812_672_320)  # a hole, which takes no space
    (tmp_path / "photos").mkdir()
    tiny.images()[0].save(tmp_path / "photos" / "a.png")
    asked = {}

    def start(**options):
        asked.update(options)
        raise RuntimeError("this test starts none")

    monkeypatch.setattr("distributed.LocalCluster", start)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 8 << 30)
    monkeypatch.setattr("dask.system.CPU_COUNT", 8)
    with dxm.Cluster(), pytest.raises(dxm.JobError, match="starts none"):
        dxm.extract(tmp_path / "photos", tmp_path / "data", encoder=model, test_size=0)
    assert asked["n_workers"] in (2, 3)
    assert asked["memory_limit"] > 2.4 * 2**30
