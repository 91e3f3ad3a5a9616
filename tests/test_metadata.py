"""`metadata.csv` as spreadsheets save it."""

import numpy as np
import pytest

import nsynth_windowed as nw

from support import assert_same, clips, fingerprint, load_all, manifest, write_files

FILES = ["a.wav", "sub/b é.wav", "c.wav"]
CLEAN = """file_name,genre,year,tempo,live,caption
a.wav,rock,1999,120.5,true,"A loud song, with ""drums"" in it"
sub/b é.wav,hip hop,-5,90,false,Ünïcode <b>text</b> stays text
c.wav,rock,2020,,false,
"""
GERMAN = """file_name;genre;year;tempo;live;caption
a.wav;rock;1999;120,5;TRUE;"A loud song, with ""drums"" in it"
sub/b é.wav;hip hop;-5;90;FALSE;Ünïcode <b>text</b> stays text
c.wav;rock;2020;;FALSE;
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture
def build(tmp_path):
    def build_with(table, name="mine", files=FILES, table_name="metadata.csv", **options):
        source = write_files(clips(tmp_path / f"{name}_audio", files), {table_name: table})
        return nw.build("w300_h300", source=source, name=name, data_dir=tmp_path, **options)

    return build_with


def test_columns_become_features_that_select_balance_and_hold_out(build, tmp_path):
    windows = nw.windows(build(CLEAN))
    assert_same(load_all("mine", tmp_path), windows[:])
    first = windows.where(id="a.wav")[0]
    assert (first["year"], first["tempo"], first["live"]) == (1999, 120.5, True)
    assert first["caption"] == b'A loud song, with "drums" in it'
    assert windows.class_names("genre") == ("hip hop", "rock")
    assert np.isnan(windows.where(year=2020)[0]["tempo"])
    assert len(windows.where(genre="rock", live=False)) == len(windows.where(year=-5)) == 2
    assert len(windows.where(caption="Ünïcode <b>text</b> stays text", tempo=90)) == 2
    assert next(iter(windows.batches(6, seed=0, epochs=1, balance="genre")))["genre"].sum() == 3
    assert sorted(map(len, windows.holdout(0.3, by="caption"))) == [2, 4]


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(GERMAN, id="semicolons and decimal commas"),
        pytest.param(GERMAN.replace(";", "\t"), id="tabs"),
        pytest.param("sep=;\n" + GERMAN, id="sep line"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="byte-order mark and CRLF"),
        pytest.param(CLEAN.replace("\n", "\r"), id="CR"),
        pytest.param(HEADER.upper().replace("FILE_NAME", "File Name") + "".join(ROWS), id="case"),
        pytest.param("My songs; 2024,,,\n\n" + CLEAN, id="title"),
        pytest.param(CLEAN.replace("\n", ",,\n,,,\n\n"), id="empty rows and columns"),
        pytest.param(CLEAN.replace(",rock,", ", rock ,"), id="spaces"),
        pytest.param(CLEAN.replace("sub/b é", ".\\Sub\\B e\u0301"), id="other spelling of a path"),
        pytest.param(HEADER + "".join(ROWS[::-1] + ROWS[:1]), id="other order and a repeat"),
        pytest.param(f",{HEADER}" + "".join(f"{n},{r}" for n, r in enumerate(ROWS)), id="pandas"),
        pytest.param(CLEAN.replace("file_name", "Recording"), id="another heading"),
        pytest.param(CLEAN.replace(".wav", "").replace("sub/", ""), id="stems"),
        pytest.param(CLEAN.replace("2020,,", "2020,N/A,"), id="N/A"),
        pytest.param(CLEAN.replace("1999", "1 999").replace("-5", "\u22125"), id="typeset numbers"),
        pytest.param(CLEAN.replace("90", "\uff19\uff10"), id="full-width digits"),
    ],
)
def test_saved_another_way_it_is_the_same(build, table):
    assert fingerprint(build(table, "other", table_name="Metadata.CSV")) == fingerprint(
        build(CLEAN)
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("year", "Genre"), "two columns called 'genre'"),
        ("".join(ROWS), "no header. Add a first line.*'file_name,column2,"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("c.wav,rock", "c.wav,Rock"), "both 'Rock' and 'rock'"),
        (CLEAN.replace("1999", '"1,999"'), "line 2 .a.wav.: '1,999'.*fraction or thousands"),
        (GERMAN.replace("1999", "1.999"), "line 2 .a.wav.: '1.999'.*fraction or thousands"),
        (
            CLEAN.replace("1999", "#DIV/0!"),
            "line 2 .a.wav.: '#DIV/0!' in the column 'year' is no number",
        ),
        (CLEAN.replace("2020", "ca. 2020"), "line 4 .c.wav.: 'ca. 2020' .* is no number"),
        (GERMAN.replace("120,5", "1,234,567").replace(";90", ";1,234"), "line 3.*or thousands"),
        (CLEAN.replace("Ünïcode", "a, b"), "line 3.*under no heading"),
        (CLEAN.replace('in it"', "in it"), "quotes"),
        (CLEAN + "c.wav,pop,1,1,true,\n", "line 5 gives another genre than .*line 4 .c.wav"),
        (CLEAN + ",pop\n", "line 5 names no audio file"),
        (CLEAN + "../x.wav,pop,1,1,true,\n", "line 5 names no audio file: '../x.wav"),
        (HEADER + ROWS[0] + ROWS[1], "no row in metadata.csv for 1 file .c.wav"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_ambiguous_is_named(build, table, message):
    with pytest.raises(nw.SourceError, match=message):
        build(table)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *((cell, 1200.75) for cell in ("1,200.75", "1.200,75", "1\u202f200,75", "1'200.75")),
        ("1.234.567", 1234567),
        ("-Inf", -np.inf),
    ],
)
def test_numbers_of_any_locale_keep_their_value(build, cell, value):
    windows = nw.windows(build(CLEAN.replace("120.5", f'"{cell}"')))
    assert [windows.where(year=year)[0]["tempo"] for year in (1999, -5)] == [value, 90]


def test_a_label_column_may_have_mostly_numbers_for_names(build):
    folder = build("file_name,label\na.wav,808\nsub/b é.wav,909\nc.wav,kick\n")
    assert nw.windows(folder).class_names("label") == ("808", "909", "kick")


def test_skip_bad_records_files_and_rows_without_a_partner(build):
    folder = build(HEADER + ROWS[0] + ROWS[1].replace("sub/", "else/"), skip_bad=True)
    assert manifest(folder)["source"]["skipped"].keys() == {"else/b é.wav", "sub/b é.wav", "c.wav"}


def test_a_table_in_each_split_folder(build, tmp_path):
    write_files(tmp_path / "mine_audio", {"test/metadata.csv": "file_name\nb.wav\n"})
    table = "file_name,label,code\na.wav,dog,007\n"
    folder = build(table, files=["train/a.wav", "test/b.wav"], table_name="train/metadata.csv")
    assert [nw.windows(folder, split)[0]["label"] for split in ("train", "test")] == [0, -1]
    assert nw.windows(folder).class_names("code") == ("007",)
