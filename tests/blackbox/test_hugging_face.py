"""Hugging Face models, held to their own pipelines. Each is tiny, with random weights."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from click.testing import CliRunner
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import standoff
from standoff import StandoffError
from standoff._cli import main
from standoff._families.hugging_face.models import adapted

WORDS = [*"abcde", "film", "plot", "warm", "dull", "funny", "flat", "slow", "and", "but", "not"]
RANDOM = np.random.default_rng(0)
TEXTS = [" ".join(RANDOM.choice(WORDS, size)) for size in RANDOM.integers(2, 7, 24)]
LONG, POSITIONS = " ".join(WORDS * 2), 16
PIXELS = RANDOM.integers(0, 256, (4, 12, 20, 3), np.uint8)


@pytest.fixture(scope="module")
def library():
    import transformers

    return transformers


@pytest.fixture(scope="module")
def tokenizer(library):
    special = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
    return library.BertTokenizer(vocab={word: k for k, word in enumerate(special + WORDS)})


@pytest.fixture(scope="module")
def classifier(library, tokenizer):
    """Return a maker of pipelines whose labels split the texts about evenly."""

    def make(kind="Bert", labels=("bad", "good"), problem=None, **settings):
        config = getattr(library, f"{kind}Config")(
            vocab_size=len(tokenizer),
            max_position_embeddings=POSITIONS,
            initializer_range=0.7,
            id2label=dict(enumerate(labels)),
            problem_type=problem,
            pad_token_id=None if kind == "GPT2" else 1,
            **{"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1},
            **{"intermediate_size": 8, "bos_token_id": 2, "eos_token_id": 3},
        )
        for seed in range(50):
            torch.manual_seed(seed)
            model = getattr(library, f"{kind}ForSequenceClassification")(config).eval()
            made = library.pipeline("text-classification", model, tokenizer=tokenizer, **settings)
            if len(labels) == 1 or pd.Series(labels_of(made, TEXTS)).value_counts().max() < 18:
                return made
        raise AssertionError

    return make


@pytest.fixture(scope="module")
def pipeline(classifier):
    return classifier()


@pytest.fixture(scope="module")
def vision(library):
    torch.manual_seed(1)
    config = library.ViTConfig(
        **{"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1},
        **{"intermediate_size": 8, "image_size": 8, "patch_size": 4, "initializer_range": 0.3},
        id2label=dict(enumerate(["crane", "cat", "crane", "dog"])),
    )
    processor = library.ConvNextImageProcessorPil(size={"shortest_edge": 8}, crop_pct=0.8)
    model = library.ViTForImageClassification(config).eval()
    return library.pipeline("image-classification", model, image_processor=processor)


@pytest.fixture(scope="module")
def encoder(pipeline, tmp_path_factory):
    from sentence_transformers import SentenceTransformer

    pipeline.model.bert.save_pretrained(folder := tmp_path_factory.mktemp("encoder"))
    pipeline.tokenizer.save_pretrained(folder)
    return SentenceTransformer(str(folder), local_files_only=True)


def labels_of(pipeline, rows):
    answers = [pipeline([row])[0] for row in rows]
    return [(one[0] if isinstance(one, list) else one)["label"] for one in answers]


def run(command, code=0):
    done = CliRunner().invoke(main, command, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return done.stdout if code == 0 else done.stderr


@pytest.mark.parametrize("kind", ["Bert", "Roberta", "GPT2"])
def test_labels_and_witnesses_are_the_pipelines_own(classifier, kind):
    pipeline, texts = classifier(kind), pd.Series(TEXTS[:8], index=range(8, 0, -1))
    result = standoff.measure(pipeline, texts, threat="words", queries=40)
    assert result.label.tolist() == labels_of(pipeline, texts)
    found = np.isfinite(result.upper)
    assert found.any()
    own = labels_of(pipeline, result.witness[found])
    assert result.witness_label[found].tolist() == own
    assert (result.label[found] != own).all()
    standoff.check(result, pipeline)


def test_a_text_that_the_tokenizer_refuses_is_a_fault_of_its_row(pipeline):
    result = standoff.measure(pipeline, [None, "warm \udc80", "warm"], threat="words", queries=5)
    assert (result.status == "fault").tolist() == [True, True, False]


def test_synonyms_are_tried_in_full_and_the_unread_tail_is_named(pipeline):
    threat = standoff.Threat("words", substitute={"slow": ["warm", "flat"], "but": ["not"]})
    texts = [*(text for text in TEXTS if "slow" in text or "but" in text), LONG]
    with pytest.warns(UserWarning, match="tail is unread"):
        result = standoff.measure(pipeline, texts, threat=threat, timeout=None)
    assert result.exact.all()
    assert "tail is unread" in result.note[-1]
    for text, label, lower in zip(texts[:-1], result.label, result.lower, strict=False):
        words = text.split()
        others = [*itertools.product(*([w, *threat.substitute.get(w, ())] for w in words))]
        flips = np.array(labels_of(pipeline, map(" ".join, others))) != label
        assert lower == min((np.array(others) != words).sum(axis=1)[flips], default=np.inf)
    assert standoff.check(result, pipeline, strict=True).proved == len(texts)


@pytest.mark.parametrize(
    ("kind", "settings", "read"),
    [("Bert", {}, 16), ("Roberta", {}, 14), ("Bert", {"truncation": True, "max_length": 9}, 9)],
)
def test_a_long_text_says_that_its_tail_is_unread(classifier, kind, settings, read):
    pipeline, said = classifier(kind, **settings), f"reads {read} of this text's 32 tokens"
    with pytest.warns(UserWarning, match=f"Row 1: The model {said}, so its tail is unread"):
        result = standoff.measure(pipeline, [TEXTS[0], LONG], threat="words", queries=10)
    assert [said in note for note in result.note] == [False, True]
    assert result.label[1] == pipeline(LONG, truncation=True, max_length=read)[0]["label"]


def test_a_model_in_training_mode_answers_without_dropout_and_stays_so(classifier):
    own = labels_of(pipeline := classifier(), TEXTS)
    pipeline.model.train()
    assert standoff.measure(pipeline, TEXTS, threat="words", queries=1).label.tolist() == own
    assert pipeline.model.training


@pytest.mark.parametrize(
    ("labels", "problem", "output"),
    [(["rude"], None, None), (["rude", "spam", "off"], "multi_label_classification", "spam")],
)
def test_separate_scores_need_a_threshold(classifier, labels, problem, output):
    pipeline = classifier(labels=labels, problem=problem)
    with pytest.raises(StandoffError, match=r"separate scores.*threshold="):
        standoff.measure(pipeline, TEXTS, threat="words")
    answers = pipeline(TEXTS, top_k=None)
    scores = np.array([e["score"] for a in answers for e in a if e["label"] == (output or "rude")])
    cut = {"threshold": scores.mean(), "output": output}
    result = standoff.measure(pipeline, TEXTS, threat="words", queries=4, **cut)
    assert result.label.tolist() == (scores >= scores.mean()).tolist()


def test_what_gives_no_label_says_what_to_pass(library, pipeline, vision, encoder):
    strict = type("Strict", (type(pipeline),), {})
    subclass = strict(model=pipeline.model, tokenizer=pipeline.tokenizer)
    for model, X, settings, message in [
        (pipeline.model, TEXTS, {}, r"no tokenizer.*pipeline\("),
        (pipeline.model, pipeline.tokenizer(TEXTS[:1], return_tensors="pt"), {}, "no tokenizer"),
        (encoder, TEXTS, {}, r"make_pipeline\(encoder, classifier\)"),
        (subclass, TEXTS, {}, "Pass a function that calls it"),
        (pipeline, PIXELS, {}, "classifies texts"),
        (pipeline, TEXTS, {"threshold": 50}, "Choose from 0 to 1"),
        (pipeline, TEXTS, {"threshold": 0.5, "output": "god"}, "no label 'god'.*'good'"),
        (vision, TEXTS, {}, "classifies images"),
        (vision, PIXELS.transpose(0, 3, 1, 2), {}, "height, width, 3"),
        (vision, PIXELS / 255, {}, "from 0 to 255"),
        (vision, [Image.new("L", (4, 4)), Image.new("L", (4, 5))], {}, "Image 1 has the size"),
    ]:
        with pytest.raises(StandoffError, match=message):
            standoff.measure(model, X, threat="words" if X is TEXTS else "l2", **settings)


@pytest.mark.parametrize("is_bare", [True, False])
def test_an_encoder_in_front_of_a_classifier(encoder, is_bare):
    head = LogisticRegression().fit(encoder.encode(TEXTS), ["no", "yes"] * 12)
    model = make_pipeline(encoder if is_bare else FunctionTransformer(encoder.encode), head)
    with pytest.warns(UserWarning, match="Row 6: .* tail is unread"):
        result = standoff.measure(model, [*TEXTS[:6], LONG], threat="words", queries=30)
    assert np.isfinite(result.upper).any()
    assert (result.witness_label == head.predict(encoder.encode(list(result.witness)))).all()


def test_an_image_pipelines_witnesses_are_images_that_it_labels_otherwise(vision):
    images = [Image.fromarray(pixels) for pixels in PIXELS]
    images[0] = images[0].convert("P")
    result = standoff.measure(vision, images, threat="linf", timeout=None)
    assert result.label.tolist() == labels_of(vision, images)
    assert result.witness.dtype == np.uint8
    own = labels_of(vision, map(Image.fromarray, result.witness))
    assert result.witness_label.tolist() == own
    assert (result.label != own).all()
    assert not result.lower.any()
    standoff.check(result, vision)


def test_an_image_pipeline_can_be_smoothed(vision, tmp_path):
    images, smoothed = [*map(Image.fromarray, PIXELS[:2])], standoff.smooth(vision, 0.5, samples=5)
    result = standoff.measure(smoothed, images, queries=25, checkpoint=tmp_path / "run")
    assert result.label.tolist() == smoothed.predict(images).tolist() == labels_of(vision, images)
    assert result.evidence.tolist() == ["statistical"] * 2
    assert standoff.load(tmp_path / "run")._origin.digest


def test_an_image_pipelines_gradient_predicts_the_change_of_its_scores(vision):
    model, rows = adapted(vision, PIXELS)[0], PIXELS.clip(9, 246).reshape(4, -1).astype(float)
    scores, pullback = model.differentiate(rows)
    gradients = pullback(np.tile([1.0, -1.0, 0.0], (4, 1)))
    after = np.log(model(rows + 2 * np.sign(gradients)))
    np.testing.assert_allclose(scores, np.log(model(rows)), atol=1e-4)
    rises = (after - scores) @ [1, -1, 0]
    np.testing.assert_allclose(rises, 2 * abs(gradients).sum(1), rtol=0.3)


class TestFolders:
    @pytest.fixture(autouse=True)
    def files(self, pipeline, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        pipeline.save_pretrained("model")
        pd.DataFrame({"text": TEXTS[:4], "y": ["bad", "good"] * 2}).to_csv("t.csv", index=False)

    @staticmethod
    def labels(command):
        return [row["label"] for row in json.loads(run(f"measure {command} --json"))["rows"]]

    def test_texts(self, pipeline):
        labels = self.labels("model t.csv --label y --queries 20 -o run")
        assert labels == labels_of(pipeline, TEXTS[:4])
        run("check run model t.csv --label y")

    def test_typos(self, pipeline):
        pd.DataFrame({"text": (texts := ["a b", "c d", "e"])}).to_csv("short.csv", index=False)
        rows = json.loads(run("measure model short.csv --typos --budget 1 -o run --json"))["rows"]
        result = standoff.measure(
            pipeline, texts, threat=standoff.Threat("words", typos=True), budget=1
        )
        assert [row["status"] for row in rows] == result.status.tolist()
        assert set(result.status) <= {"closed", "decided"}
        assert standoff.load("run").lower.tolist() == result.lower.tolist()
        run("check run model short.csv --strict")

    def test_images(self, vision, tmp_path):
        vision.save_pretrained("vision")
        (tmp_path / "photos").mkdir()
        (image := Image.fromarray(PIXELS[0])).save("photos/a.png")
        assert self.labels("vision photos --pixels 0 255") == labels_of(vision, [image])

    def test_an_encoder(self, encoder):
        head = LogisticRegression().fit(encoder.encode(TEXTS), ["bad", "good"] * 12)
        skops.io.dump(head, "head.skops")
        encoder.save("encoder", create_model_card=False)
        labels = self.labels("head.skops t.csv --label y --encoder encoder --queries 20")
        assert labels == head.predict(encoder.encode(TEXTS[:4])).tolist()
        assert "--encoder" in run("measure encoder t.csv", 2)

    @pytest.mark.parametrize(
        ("file", "settings", "message"),
        [
            ("config", {"auto_map": {"AutoModel": "own.Model"}}, "'auto_map' asks for code"),
            ("tokenizer_config", {"auto_map": {"AutoTokenizer": ["own.T"]}}, "asks for code"),
            ("config", {"_attn_implementation_internal": "someone/kernel"}, "asks for code"),
            ("model.safetensors.index", {"weight_map": {"a": "a.bin"}}, "'weight_map'"),
            ("config", {"architectures": ["BertModel"]}, "no classifier"),
            ("config", {"num_hidden_layers": 2}, "drawn at random"),
        ],
    )
    def test_settings_that_are_refused(self, tmp_path, file, settings, message):
        path = tmp_path / "model" / f"{file}.json"
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings)
        )
        assert message in run("measure model t.csv", 2)

    @pytest.mark.parametrize(
        ("file", "name", "message"),
        [
            ("model.safetensors", "pytorch_model.bin", "not safetensors"),
            ("tokenizer_config.json", "other", "no tokenizer"),
            ("tokenizer.json", "other", "tokenizer"),
            ("config.json", "other", "no config.json"),
        ],
    )
    def test_files_that_are_missing(self, file, name, message):
        shutil.move(f"model/{file}", f"model/{name}")
        assert message in run("measure model t.csv", 2)


def test_inspect_names_what_is_not_read(pipeline, vision, encoder):
    found = standoff.inspect(pipeline, [LONG], threat="words")
    assert (found.answer, found.norms) == ("attacked", {"words": "attacked"})
    assert "its tail is unread" in found.notes[0]
    found = standoff.inspect(vision, PIXELS, threat="linf")
    assert (found.answer, "image processor" in found.reason) == ("attacked", True)
    assert found.threat == standoff.Threat("linf", scale=1, bounds=(0, 255), integer=True)
    head = LogisticRegression().fit(encoder.encode(TEXTS), np.arange(len(TEXTS)) % 2)
    found = standoff.inspect(make_pipeline(encoder, head), TEXTS, threat="words")
    assert [step.answer for step in found.steps] == ["attacked", "attacked", "exact"]
