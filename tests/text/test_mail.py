"""Words go into mail without harm to it."""

import email
from email import policy
from email.message import EmailMessage

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import standoff
from standoff import Threat
from standoff._core.mail import Letter, MailText, from_bytes, to_bytes

TEXT, PICTURE = "Claim your free prize, winner\n", bytes(range(256))


def made(text=TEXT, html=False, attached=False, line_end="\n", **how):
    message = EmailMessage()
    message["From"], message["Subject"] = "a@example.org", "Prix spécial"
    if text is None:
        message.set_content(PICTURE, "image", "png")
    else:
        message.set_content(text, **how)
    if html:
        message.add_alternative(f"<p>{text}</p>", subtype="html")
    if attached:
        message.add_attachment(PICTURE, "image", "png", filename="a.png")
    return from_bytes(message.as_bytes(policy=policy.default.clone(linesep=line_end)))


MAIL = {
    "plain": made(),
    "base64": made(cte="base64"),
    "printable": made(TEXT + "é" * 90, cte="quoted-printable", charset="latin-1"),
    "eight bits": made(TEXT + "привет", cte="8bit", charset="koi8-r"),
    "utf-16": made(cte="base64", charset="utf-16"),
    "html": made(f"<b>{TEXT}</b>", subtype="html"),
    "everything": made(html=True, attached=True, line_end="\r\n"),
    "picture only": made(None),
    "pictures only": made(None, attached=True),
    "no such charset": made().replace("utf-8", "default_charset"),
    "no body": "Subject: free prize",
    "nothing": "",
}


def pictures(message):
    parts = email.message_from_bytes(to_bytes(message)).walk()
    return [p.get_payload(decode=True) for p in parts if p.get_content_maintype() == "image"]


@pytest.mark.parametrize("rules", [{}, {"delete": True}, {"words": ["café", "free"]}])
def test_a_witness_is_well_formed_and_keeps_its_attachments(rules, messages, tmp_path):
    model = make_pipeline(MailText(), CountVectorizer(), MultinomialNB())
    model.fit(["\n" + text for text in messages[0]], messages[1])
    result = standoff.measure(model, list(MAIL.values()), threat=Threat("words", **rules))
    assert result.exact.all()
    assert (model.predict(result.witness) != result.label).all()
    for before, after in zip(result.X, result.witness, strict=True):
        old, new = (
            email.message_from_bytes(to_bytes(m), policy=policy.default) for m in (before, after)
        )
        assert not any(part.defects for part in new.walk())
        assert (old["Subject"], pictures(before)) == (new["Subject"], pictures(after))
    standoff.save(result, tmp_path / "run")
    assert standoff.check(standoff.load(tmp_path / "run"), model, strict=True).proved == len(MAIL)


@pytest.mark.parametrize("name", MAIL)
@pytest.mark.parametrize("word", ["lunch", "日本"])
def test_a_mail_reader_shows_the_new_word(name, word):
    letter = Letter(MAIL[name])
    changed = email.message_from_bytes(to_bytes(letter.with_body(f"{letter.body} {word}\n")))
    part = next(part for part in changed.walk() if part.get_content_maintype() == "text")
    charset = part.get_content_charset("ascii").replace("default_charset", "ascii")
    assert part.get_payload(decode=True).decode(charset).split() == [*letter.body.split(), word]


def test_a_function_gets_words_inside_an_encoded_part():
    def function(texts):
        parts = (email.message_from_string(text).get_payload(decode=True) for text in texts)
        return [b"thanks" in part for part in parts]

    threat = Threat("words", mail=True, words=["no", "thanks"])
    result = standoff.measure(function, [MAIL["base64"]], threat=threat, timeout=None)
    assert result.to_frame().changes[0] == "append thanks"
