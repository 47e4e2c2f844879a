import pytest

from standoff import StandoffError, Threat
from standoff._io.threats import read_threat

COLUMNS = ["age", "Hours worked", "red", "blue", "ID", "id"]
EVERYTHING = """
norm = "L1"
target = "yes"
frozen = ["ID", 5]
integer = ["AGE", "hours  worked"]
increase_only = "age"
decrease_only = []
one_hot = [["Red", "blue"]]

[bounds]
Age = [17, inf]
1 = [-inf, 99.5]

[scale]
age = 10
"""


@pytest.fixture
def read(tmp_path):
    def through_a_file(text, columns=COLUMNS):
        (tmp_path / "t.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_threat(tmp_path / "t.toml", columns)

    return through_a_file


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_every_field(start, newline, read):
    assert read(start + EVERYTHING.replace("\n", newline)) == Threat(
        "l1",
        target="yes",
        frozen=["ID", "id"],
        integer=["age", "Hours worked"],
        increase_only=["age"],
        one_hot=[["red", "blue"]],
        bounds={"age": (17, None), "Hours worked": (None, 99.5)},
        scale={"age": 10},
    )


def test_short_forms_and_positions(read):
    assert read('bounds = [0, 1]\nscale = "std"') == Threat(bounds=(0, 1), scale="std")
    assert read("frozen = 0\nscale.1 = 2", range(2)) == Threat(frozen=[0], scale={1: 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nincrease-only = ["age"]', "Line 2: .*Did you mean 'increase_only'"),
        ('frozen = ["aeg"]', "Line 1: frozen names the column 'aeg'.*Did you mean 'age'"),
        ("# Nothing yet", "states no rule"),
        ("frozen = [\u201cage\u201d]", "line 1, column 11.*plain quotation marks"),
        ('frozen = ["Id"]', "names the column 'Id'"),
        ("frozen = [6]", "position from 0 to 5"),
        ("frozen = [true]", "by name or position"),
        ("frozen = [age]", r"not TOML.*line 1, column 11"),
        ('one_hot = ["red", "blue"]', "list of groups"),
        ('norm = "l3"', "Line 1: There is no norm 'l3'"),
        ("target = 2024-01-01", "one word or number"),
        ('bounds = ["0", "1"]', "no quotation marks"),
        ("\n\n[bounds]\nage = [9, 1]", "Line 3: .*allows no value"),
        ("[bounds]\nage = [1, 9]\nAGE = [1, 8]", "'age' twice"),
        ('[bounds]\nage = [1, 9]\nfrozen = ["red"]', r"frozen comes after \[bounds\]"),
        ("[bounds]\nhours.worked = [1, 9]", "holds a dot"),
        ("scale.age = 0", "positive"),
        ("#" * (2**20 + 1), "larger than 1 MiB"),
        ('norm = "l1"'.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_is_refused_with_its_place(text, message, read):
    with pytest.raises(StandoffError, match=rf"t\.toml.*{message}"):
        read(text)
