import pytest

from nsynth_windowed import UsageError, WindowConfig
from nsynth_windowed.config import parse_config


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("w5120_h2048", "w5120_h2048"),
        ("w5120_h2048_db60", "w5120_h2048"),
        ("test_pcm_pad_min40_db30_h2_w3", "w3_h2_db30_min40_pad_pcm_test"),
        ("W0512_H64_NoTrim", "w512_h64_notrim"),
        ("gansynth_pcm_notes", "notes_pcm_gansynth"),
    ],
)
def test_each_recipe_has_one_name(spelling, name):
    assert parse_config(spelling).name == name
    assert parse_config(spelling) == parse_config(name)


def test_the_object_and_the_name_agree():
    config = WindowConfig(window_size=64.0, hop_size=32, silence_threshold_db=None, subset="demo")
    assert config == parse_config("w64_h32_notrim_demo")


@pytest.mark.parametrize(
    ("bad", "reason", "nearest"),
    [
        ("w5120", "both a window and a hop", "w5120_h2048"),
        ("w1024_h0", "hop_size must be", "w1024_h2048"),
        ("w64_h32_tset", "'tset' is no part", "w64_h32_test"),
        ("window64-hop32", "is no part", "w64_h32"),
        ("w64_h32_db40_notrim", "twice", "w64_h32_db40"),
        ("w64_h32_train_test", "twice", "w64_h32_train"),
        ("w64_h32_db-40", "is no part", "w64_h32_db40"),
        ("notes_pad", "no window settings", "notes"),
        ("", "is no part", "w5120_h2048"),
    ],
)
def test_a_bad_name_gets_the_grammar_and_the_nearest_name(bad, reason, nearest):
    with pytest.raises(UsageError) as error:
        parse_config(bad)
    for part in (repr(bad), reason, "w<window>_h<hop>", f"nearest good name is {nearest!r}"):
        assert part in str(error.value)


@pytest.mark.parametrize(
    "setting",
    [
        {"window_size": 0},
        {"window_size": None},
        {"hop_size": 1.5},
        {"hop_size": True},
        {"hop_size": "2"},
        {"silence_threshold_db": -60},
        {"min_level_db": float("nan")},
        {"pad": "false"},
        {"subset": "validation"},
    ],
)
def test_a_bad_setting_is_named_with_its_value(setting):
    ((name, value),) = setting.items()
    with pytest.raises(UsageError, match=f"{name}.*{value!r}"):
        WindowConfig(**setting)
