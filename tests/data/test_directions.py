import pytest

from dxm._data.directions import Direction, EncodingKey


def test_a_direction_is_read_from_the_text_that_it_gives():
    assert str(Direction("image", "text")) == "image->text"
    assert Direction.parse("image->text") == Direction(source="image", target="text")


@pytest.mark.parametrize(("text", "target"), [("image", None), ("image->text", "text")])
def test_an_encodings_key_has_a_target_only_for_queries(text, target):
    assert EncodingKey.parse(text) == EncodingKey("image", target)
    assert str(EncodingKey("image", target)) == text
