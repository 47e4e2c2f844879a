"""`standoff fit spam`, and texts as data."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from standoff import StandoffError
from standoff._cli import main, spam
from standoff._io.models import load_model
from standoff._io.texts import read_texts

TEXTS = ['"Hi", she said', "Free; prize, now", "", 'He is 6" tall', "café"]
LABELS = ["ham", "spam", "ham", "spam", "ham"]
FRAME = pd.DataFrame({"kind": LABELS, "text": TEXTS})


def run(command, code=0):
    done = CliRunner().invoke(main, command, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return done.stdout if code == 0 else done.stderr


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, messages):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"label": messages[1], "text": messages[0]}).to_csv("sms.csv", index=False)
    for k, (text, label) in enumerate(zip(*messages, strict=True)):
        raw = f"From a@example.org Mon Jan  1 00:00:00 2001\nSubject: Hello\n\n{text}\n".encode()
        Path("mail", label).mkdir(parents=True, exist_ok=True)
        Path("mail", label, f"{k:02}").write_bytes(raw)
        with open(f"{label}.mbox", "ab") as box:
            box.write(raw + b"\n")


def test_the_filter_is_the_classic_one(messages):
    printed = run("fit spam sms.csv --label label -o model")
    assert "False positives: 0 of 60" in printed
    assert "False negatives: 0 of 30" in printed
    assert "Spammiest words (log ratio): " in printed
    assert "lunch (-" in printed
    words = {
        label: " ".join(np.array(messages[0])[messages[1] == label])
        .lower()
        .replace("!", "")
        .split()
        for label in ("ham", "spam")
    }
    size = len({*words["ham"], *words["spam"]})
    free = {label: (own.count("free") + 1) / (len(own) + size) for label, own in words.items()}
    ham, junk = load_model("model").predict_proba(["Free"])[0]
    assert junk / ham == pytest.approx(free["spam"] / free["ham"] * 30 / 60)


def test_a_table_is_measured_and_checked_under_a_threat_file():
    run("fit spam sms.csv --label label -o model")
    Path("threat.toml").write_text('repeat = false\ndelete = true\nwords = ["lunch", "free"]\n')
    printed = run("measure model sms.csv --label label --threat threat.toml --json -o run")
    rows = json.loads(printed)["rows"]
    assert [row["exact"] for row in rows] == [True] * 90
    assert rows[0]["changes"].startswith("delete ")
    assert "90 lower bounds re-proved" in run("check run model --strict")


def test_folders_and_mbox_files_give_the_same_filter(monkeypatch):
    assert read_texts("mail/spam").X == read_texts("spam.mbox").X
    Path("old.mbox").write_bytes(Path("spam.mbox").read_bytes().replace(b"\n", b"\r"))
    assert len(read_texts("old.mbox").X) == 30
    from_folders = run("fit spam mail -o model")
    monkeypatch.setattr(spam, "_MOST_PLAIN_WORDS", 5)
    assert run("fit spam --spam spam.mbox --ham ham.mbox -o model") == from_folders
    assert "30 exact, 30 with a certificate" in run("measure model spam.mbox -o run")
    assert "30 lower bounds re-proved" in run("check run model --strict")
    assert "Certified accuracy at budget 1" in run("measure model mail --budget 1")


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("fit spam sms.csv -o model", "with --label"),
        ("fit spam spam.mbox -o model", "--spam and --ham"),
        ("fit spam --spam spam.mbox -o model", "both --spam and --ham"),
        ("fit spam --spam spam.mbox --ham sms.csv -o model", "mail header"),
        ("fit spam sms.csv --label text -o model", "two labels"),
        ("fit spam sms.csv --label lable -o model", "Did you mean 'label'"),
        ("fit spam sms.csv --label 1 --encoding klingon -o model", "no encoding"),
        ("fit knn sms.csv --label 1 --ham ham.mbox -o model", "--ham is for spam"),
    ],
)
def test_bad_input_is_explained(command, told):
    assert told in run(command, 2)
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("content", "label"),
    [
        (FRAME.to_csv(index=False), "kind"),
        (FRAME.to_csv(index=False), "1"),
        (FRAME.to_csv(), "KIND"),
        (FRAME.to_csv(index=False, header=False), "1"),
        ("# By Ann\n# In June\n" + FRAME.to_csv(index=False, header=False), "1"),
        (FRAME[["text", "kind"]].to_csv(index=False, sep=";", lineterminator="\r\n"), "-1"),
        ("\ufeffMy messages\n\n" + FRAME.to_csv(index=False, sep="\t"), "kind"),
        ("".join(f"{label}\t{text}\n" for label, text in zip(LABELS, TEXTS, strict=True)), "1"),
        (FRAME.to_csv(index=False).replace('"Free; prize, now"', "Free; prize, now"), "kind"),
    ],
)
def test_tables_as_people_save_them(content, label):
    Path("table").write_text(content, "utf-8", newline="")
    data = read_texts("table", label=label)
    assert (data.X, data.y.tolist()) == (TEXTS, LABELS)


def test_an_open_quotation_mark_swallows_no_line():
    Path("table").write_text('ham\t"Hello\nspam\tFree\nham\tBye"\nspam\tCash\n')
    assert read_texts("table", label="1").X == ['"Hello', "Free", 'Bye"', "Cash"]
    Path("table").write_text('ham,"Hello\nspam,Free\nham,Bye"\nspam,Cash\nham,Lunch\n')
    with pytest.raises(StandoffError, match="line 1 takes the rows below it"):
        read_texts("table", label="1")


def test_a_file_with_no_columns_has_a_text_on_each_line():
    Path("lines.txt").write_text("Hello, you\nFree, now\n")
    assert read_texts("lines.txt").X == ["Hello, you", "Free, now"]


def test_another_encoding_is_pointed_out():
    Path("table").write_text(FRAME.to_csv(index=False), "cp1252")
    with pytest.raises(StandoffError, match="--encoding"):
        read_texts("table", label="kind")
    assert read_texts("table", label="kind", encoding="cp1252").X == TEXTS
    Path("table").write_text(FRAME.to_csv(index=False), "utf-16")
    with pytest.raises(StandoffError, match="--encoding utf-16"):
        read_texts("table", label="kind")


def test_a_file_with_no_mail_header_is_read_and_counts_in_the_gate():
    run("fit spam sms.csv --label label -o model")
    Path("box").mkdir()
    Path("box/ham.txt").write_text("Subject: lunch\n\n" + "lunch " * 30)
    Path("box/spam0.txt").write_text("Subject: free\n\n" + "free " * 30)
    for k in (1, 2, 3):
        Path(f"box/spam{k}.txt").write_text("Dear friend,\nfree\n")
    done = CliRunner().invoke(main, "measure model box --budget 3 --min-safe 90%")
    assert (done.exit_code, "2 of 5 rows are proven safe" in done.stdout) == (1, True)
    assert "3 files with no mail header ('spam1.txt'" in done.stderr


def test_only_what_is_not_mail_is_left_out_of_a_folder():
    for name in (".Junk/cur/1", "spam/courier-fee.eml", "../elsewhere/1"):
        Path("mail", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mail", name).write_text("Subject: free\n\nprize\n")
    Path("mail/spam/more").symlink_to(Path("elsewhere").resolve())
    Path("mail/spam/loop").symlink_to(Path("mail").resolve())
    for name in ("ham/cmds", ".DS_Store"):
        Path("mail", name).write_text("mv a b")
    data = read_texts("mail")
    assert (len(data.X), (data.y == "spam").sum()) == (93, 33)
    assert list(data.account.skipped) == ["2 other files ('.DS_Store', 'ham/cmds')"]
    Path("mail/spam/lost").symlink_to("nowhere")
    with pytest.raises(StandoffError, match=r"Cannot read spam.lost"):
        read_texts("mail")


def test_an_archive_is_not_taken_for_one_message():
    with tarfile.open("mail/spam/more.tar.gz", "w:gz") as archive:
        archive.add("spam.mbox")
    with pytest.raises(StandoffError, match="tar archive"):
        read_texts("mail")
    Path("mail/spam/more.tar.gz").write_bytes(b"PK\x03\x04\0\0")
    with pytest.raises(StandoffError, match="Unpack it"):
        read_texts("mail")


def test_an_mbox_with_no_dates_is_still_split():
    Path("box").write_text("From a@example.org\nSubject: Hi\n\nFrom me to you\nall\n\n" * 3)
    assert len(read_texts("box").X) == 3


def test_a_header_that_is_only_guessed_may_be_a_text():
    Path("table").write_text(",Free prize\n" + "ham,Lunch at one\nspam,Free cash\n" * 3)
    with pytest.warns(UserWarning, match="is read as a header"):
        assert read_texts("table", label="1").account.unread == 1
    Path("table").write_text("Inbox\n" + FRAME.to_csv(index=False) + "\n,\n")
    account = read_texts("table", label="kind").account
    assert (list(account.skipped), account.unread) == (
        ["2 empty rows", "1 line above the table"],
        0,
    )


@pytest.mark.filterwarnings("ignore:.*is read as a header")
@pytest.mark.parametrize(
    ("content", "label", "rows"),
    [
        ("Win\nCash now\n" + "Lunch\n" * 8, None, 10),
        ("ham,Hello\nham,Lunch\n" + "spam,Free cash\nham,Thanks\n" * 3, "spam", 8),
    ],
)
def test_texts_that_are_taken_for_titles_stay_in_the_total(content, label, rows):
    Path("table").write_text(content)
    data = read_texts("table", label=label, model=SimpleNamespace(classes_=np.array(LABELS[:2])))
    assert len(data.X) + data.account.unread == rows


def test_check_compares_texts():
    run("fit spam mail -o model")
    run("measure model mail --budget 1 -o run")
    assert "about the rows and labels of mail" in run("check run model mail")
    Path("mail/ham/new").write_text("Subject: Hello\n\nlunch\n")
    assert "is not about mail" in run("check run model mail", 1)
