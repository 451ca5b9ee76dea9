import pytest

from tb_lr_plugin._words import counted, epoch_or_step, listed, printable


@pytest.mark.parametrize(
    ("items", "most", "text"),
    [
        ("", None, ""),
        ("a", 1, "a"),
        ("ab", None, "a and b"),
        ("abc", 3, "a, b and c"),
        ("abcde", 2, "a, b and 3 more"),
    ],
)
def test_a_list(items, most, text):
    assert listed(items, most) == text


def test_a_count_and_a_place():
    assert [counted(count, "run") for count in (0, 1, 1200)] == ["0 runs", "1 run", "1,200 runs"]
    assert (epoch_or_step(0, 1200), epoch_or_step(None, 1200)) == ("epoch 0", "step 1,200")


def test_control_characters_are_escaped_and_letters_are_not():
    assert printable("é学\x1b[2J\n\u2028") == r"é学\x1b[2J\n\u2028"
