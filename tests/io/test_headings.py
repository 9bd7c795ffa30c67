"""``import`` and ``extract`` read a column's heading alike."""

import pytest

import dxm

FLAGGED = ["r0", "r1", "r2", "r3"]
OTHERS = ["r4", "r5", "r6", "r7", "r8", "r9"]


@pytest.mark.parametrize(
    ("heading", "flagged", "others"),
    [
        ("is_train", "train", "test"),
        ("Is Train", "train", "test"),
        ("is_training_img", "train", "test"),
        ("is_query", "test", "train"),
        ("is_gallery", "gallery", "test"),
    ],
)
def test_a_flag_gives_both_commands_one_split(tmp_path, heading, flagged, others):
    features = [f"id,f0,f1,f2,{heading}"]
    captions = [f"id,text,{heading}"]
    for row, name in enumerate(FLAGGED + OTHERS):
        features.append(f"{name},{row}.5,{row * row}.25,-{row}.75,{int(name in FLAGGED)}")
        captions.append(f"{name},a bus of line {row},{int(name in FLAGGED)}")
    (tmp_path / "image.csv").write_text("\n".join(features))
    (tmp_path / "captions.csv").write_text("\n".join(captions))

    imported = dxm.import_dataset(tmp_path / "image.csv", tmp_path / "imported")
    extracted = dxm.extract(tmp_path / "captions.csv", tmp_path / "extracted", text_encoder=Length)
    for data in (imported, extracted):
        assert {name: list(data[name].ids) for name in data} == {flagged: FLAGGED, others: OTHERS}


class Length(dxm.Encoder):
    def transform(self, items):
        return [[len(text)] for text in items]
