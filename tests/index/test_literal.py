"""Conditions with ~, which look for words."""

import numpy as np
import pyarrow as pa
import pytest
from archives import Grey, feature_table, listing, picture, random_rows
from helpers import command_json

import dxm
from dxm._index.literal import WordIndex, holding_once, occurrences, phrases_in


@pytest.mark.parametrize(
    ("text", "found", "missed"),
    [
        ("A bus outside Harrods.", ["harrods", "BUS a", '"a bus"'], ["harrod", "side", '"bus a"']),
        ("Straße in Süd-Tromsø", ["STRASSE", "sud", "su\u0308d-tromso", "tromsø"], ["sud-in"]),
        ("Łódź, İstanbul, Cafe\u0301s", ["lodz istanbul", "cafés", "“lodz istanbul”"], ["cafe"]),
        ("2019/IMG_0042.JPG", ["img_0042.jpg", "0042", "IMG0042"], ["42", "img_2019", "i.g"]),
        ("ΟΔΌΣ Ёлка ﬁn ＡＢ", ["οδος", "елка", "fin", "ab"], ["οδ"]),
        ("東京タワーの夜景 서울에서", ["東京", "タワー", "서울"], ["京東", "タワーが", "울서"]),
        ("नमस्ते مَدْرَسَة 🐶", ["नमस्ते", "مدرسة", "🐶"], ["नमस्तो", "🐱"]),
        ("100% (a.*b) \\d", ["100%", "(a.*b", "\\d"], [".*z", "1_0"]),
    ],
)
def test_words_are_found_whole_in_any_case_and_with_any_accents(text, found, missed):
    texts = pa.array([None, text, ""], pa.large_string())
    index = WordIndex(texts)
    for query in found + missed:
        phrases = phrases_in(query)
        assert index.holding(phrases).tolist() == [False, query in found, False], query
        assert holding_once(texts, phrases).tolist() == [False, query in found, False], query
        marked = {phrase for phrase, _, _ in occurrences(text, phrases)}
        assert (marked == set(phrases)) == (query in found), query


def test_the_index_finds_what_a_look_at_each_text_does():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcde"), rng.integers(7))) for _ in range(300)]
    index = WordIndex(pa.array(texts, pa.large_string()))
    for _ in range(200):
        phrases = [tuple(rng.choice(list("abcdef"), rng.integers(1, 4))) for _ in range(2)]
        expected = [all(" ".join(phrase) in text for phrase in phrases) for text in texts]
        assert index.holding(phrases).tolist() == expected
        assert holding_once(pa.array(texts, pa.large_string()), phrases).tolist() == expected


def ids(index, where, modality="image"):
    return [item["id"] for item in index.browse(modality, where=where).items]


def test_captions_are_searched_whole_and_rows_can_be_removed_by_their_words(tmp_path):
    rows = [
        ["0.png", "a red bus", "bus", "Åse Berg", '["night", "old town"]'],
        ["0.png", "outside Harrods", "bus", "Åse Berg", '["night", "old town"]'],
        ["1.png", "so long " * 200 + "Sheffield", "bus", "Berg", '["town\\nhall"]'],
        ["2.png", "an owl", "owl", "", ""],
    ]
    for number in range(3):
        picture(tmp_path / f"{number}.png", 30 * number)
    table = listing(tmp_path / "pairs.csv", rows, ("image", "text", "label", "by", "keywords"))
    options = {"image_encoder": Grey, "text_encoder": "bow", "test_size": 0}
    data = dxm.extract(table, tmp_path / "data", **options)
    dxm.fit(data, tmp_path / "model", "cca")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    with dxm.open_index(tmp_path / "index") as index:
        assert ids(index, "text~sheffield") == ["1.png"]
        assert ids(index, "text~harrods") == ids(index, "any~ase harrods") == ["0.png#2"]
        assert ids(index, "text!~harrods") == ["1.png", "2.png"]
        assert ids(index, "text!~harrods", "text") == ["0.png", "1.png", "2.png"]
        assert ids(index, "keywords~hall") == ids(index, "any~1.PNG berg") == ["1.png"]
        with pytest.warns(dxm.DxmWarning, match="No image item has"):
            assert ids(index, 'keywords~"night old"') == ids(index, "text~berg") == []
        assert command_json("remove", tmp_path / "index", "--where", "by~ASE")["removed"] == 2
        assert ids(index, "any~berg") == ["1.png"]


def test_columns_named_text_and_any_keep_their_conditions(tmp_path):
    rows = random_rows("a", any="one", Text="red bus") + random_rows("b", 1, any="two", Text="one")
    rows = [{"sound" if key == "text" else key: row[key] for key in row} for row in rows]
    data = feature_table(tmp_path / "data", rows)
    dxm.fit(data, tmp_path / "model", "cosine")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    with dxm.open_index(tmp_path / "index") as index:
        for where in ("any=one", "metadata.any~one", "text~bus", "text=red bus"):
            assert ids(index, where) == ["a"]
        assert ids(index, "any~one") == ["a", "b"]
