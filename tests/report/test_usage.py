import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind, Variant
from pytest_halide_tune.report import usage_file, usage_matching
from pytest_halide_tune.search.plan import budget_factors

PARAMETERS = {
    "sigma": Parameter(ParameterKind.FLOAT, 1.0),
    "flip": Parameter(ParameterKind.BOOL, False),
    "taps": Parameter(ParameterKind.TEXT, "1,2"),
}
BLUR = Generator("blur", PARAMETERS)
WIDE = Generator("blur_wide", PARAMETERS, base="blur", preset={"sigma": 5.0})
ITEMS = [
    usage_matching.Item("default", Variant("a/blur.py", "blur"), BLUR, BLUR),
    usage_matching.Item("half", Variant("a/blur.py", "blur", {"sigma": 0.5}), BLUR, BLUR),
    usage_matching.Item(
        "odd", Variant("a/blur.py", "blur", {"flip": True, "sigma": -2.0, "taps": "1,2,1"}), BLUR, BLUR
    ),
    usage_matching.Item("wide", Variant("a/blur.py", "blur_wide"), WIDE, BLUR),
]


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "usage.csv").write_bytes(text.encode(encoding))
        return usage_file.read(tmp_path / "usage.csv")

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "variant,share\nblur,0.25\nblur[sigma=0.5],0.125\n",
        "\ufeffVariant;Share\r\nBLUR;0,25\r\nblur[sigma=0,5];0,125\r\n",
        "Tuesday, 3 pm\n\n,,\nGenerator,Sigma,Share (%),Note\nblur,,25,\n\nblur,0.5,12.5,hot\nTotal,,37.5\n",
        "sep=;\ngenerator;params;% of total time\nblur;;25 %\nblur;sigma=0,5;12,5%\n",
        'variant\tshare\rblur[sigma=1]\t10%\r"blur"\t15%\ra/blur.py::blur[sigma=.5]\t12.5%',
        "generator, calls, share\nblur, 7, 25\nblur[sigma=0.5], 9, 12.5\n",
    ],
)
def test_shares_as_people_save_them(read, text):
    for encoding in ("utf-8", "utf-16"):
        found = read(text.removeprefix("\ufeff") if encoding == "utf-16" else text, encoding)
        assert not found.counts_calls
        assert usage_matching.match(found, ITEMS).amounts == pytest.approx({"default": 0.25, "half": 0.125})


@pytest.mark.parametrize(
    ("delimiter", "cell", "calls"),
    [
        (",", '"1,234"', 1234),
        (";", "1.234", 1234),
        (";", "1 234", 1234),
        (",", "1e3", 1000),
        (";", "1.234.567,0", 1234567),
        (",", "12.0", 12),
    ],
)
def test_numbers_of_calls(read, delimiter, cell, calls):
    found = read(f"variant{delimiter}Call count\nblur{delimiter}{cell}\n")
    assert found.counts_calls and found.rows[0].amount == calls


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "has no header"),
        ("variant,time\nblur,3", "a column `calls` or `share`"),
        ("variant,calls\n", "there are no rows"),
        ("variant,calls\n\nblur,many", "line 3: expected a number of calls, 0 or more, not 'many'"),
        ("variant,calls\nblur,-1", "line 2: expected"),
        ("variant,calls\nblur,", "line 2: expected"),
        ("variant,calls\nblur,nan", "line 2: expected"),
        ("variant,calls\n,4", "line 2: it has no variant"),
        ("variant,calls\nblur[taps=,4", "line 2: the brackets"),
        ("variant,calls\nblur,0", "every value is 0"),
        ("variant,calls\nblur,1.234", "line 2: 1.234 could be 1234 or a fraction"),
        ("variant,share\nblur,0,5", "line 2: it has 3 cells, and the header has 2"),
        ("variant,share\nblur,60%\nblur,0.2", "line 3: 0.2 has no percent sign"),
        ("variant,share\nblur,60\nblur,70", "line 3: the shares add up to 130%"),
    ],
)
def test_a_bad_file_gets_its_line_and_the_cause(read, text, phrase):
    with pytest.raises(TuneError, match=phrase):
        read(text)


def test_rows_find_their_variants_however_they_are_spelled(read):
    rows = [
        "blur[sigma=5]",
        "blur_wide",
        '"blur[flip=TRUE-sigma=-2-taps=1,2,1]"',
        "blur[sigma=3]",
        "blur[gain=1]",
        "b.py::blur",
    ]
    found = read("variant,calls\n" + "".join(f"{row},{10**power}\n" for power, row in enumerate(rows)))
    twice = usage_matching.Item("again", ITEMS[2].variant, BLUR, BLUR)
    matches = usage_matching.match(found, [*ITEMS, twice])
    assert matches.amounts == {"wide": 11, "odd": 50, "again": 50}
    assert [row.line for row in matches.unmatched] == [5, 6, 7]


def test_the_budget_follows_the_shares_and_keeps_its_total():
    assert budget_factors({"a": 0.75, "b": 0.25, "c": 0, "d": 0}) == {"a": 2.8, "b": 1.0, "c": 0.1, "d": 0.1}


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "utf-16-be with a mark", "utf-16-le"]
)
def test_every_encoding_gives_the_same_rows(read, encoding):
    note = "plain" if encoding == "utf-16-le" else "caf\xe9 \u20ac"
    thousand = "1000" if note == "plain" else "1\xa0000"
    text = "\ufeff" * encoding.endswith("mark") + f"variant;calls;note\r\nblur;{thousand};{note}\r\n"
    (row,) = read(text, encoding.split()[0]).rows
    assert (row.name, row.amount, row.cells) == (
        "blur",
        1000,
        {"note": "caf\ufffd \ufffd" if "cp" in encoding else note},
    )


def test_a_name_in_a_windows_code_page_is_refused_and_the_same_in_utf_8_is_not(read):
    assert read("variant,calls\ncaf\xe9.py::blur,12").rows[0].name == "caf\xe9.py::blur"
    with pytest.raises(TuneError, match=r"line 2: .* Save the file as CSV UTF-8"):
        read("variant,calls\ncaf\xe9.py::blur,12", "cp1252")


def test_bytes_that_no_windows_code_page_has_do_not_spoil_the_numbers(read):
    assert read("variant;calls;note\nblur;1\xa0000;\x81", "latin-1").rows[0].amount == 1000
