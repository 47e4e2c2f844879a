"""`extract`: a copy of a model, from its answers alone.

A linear model is solved for (`linear.py`). Any other is learned by uncertainty sampling: the
queries go to the student's own boundary, where it is least sure.
"""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from standoff._core.errors import StandoffError, listing
from standoff._core.options import checked_allowance, checked_count
from standoff._core.roundoff import LARGEST
from standoff._core.threat import WORDS, Threat
from standoff._domains.space import Space
from standoff._domains.table import Table
from standoff._domains.texts import holds_texts
from standoff._families.categories import seen_categories
from standoff._result.extraction import Extraction
from standoff._run import inputs
from standoff._run.job import subject_of
from standoff._run.measure import measure
from standoff._run.refits.injection import require_no_step
from standoff._search.task import UNKNOWN, is_flip
from standoff._studies.extraction import linear
from standoff._studies.extraction.samplers import Rows, Sampler, Words
from standoff._studies.extraction.victim import Inputs, Victim

_MOST_HELD_OUT, _MOST_WITNESSES = 1000, 50
_HELD_OUT_IF_SOLVED = 20  # the scores have already shown the copy to be exact
_MOST_SEED_CELLS = 1 << 25
_BY_SCORES = "solving its scores"
_OVERSHOOT = 1.05  # on the boundary itself, the least error in the copy would decide
_MOST_QUERIES = 50_000  # past this, fitting takes long and gains little
_MOST_CELLS = 1 << 25


def extract(
    predict: Any,
    X_seed: Any,
    *,
    queries: int = 10_000,
    student: Any = None,
    threat: Threat | str | None = None,
    threshold: float | None = None,
    seed: int = 0,
) -> Extraction:
    """Copy a model from its answers, and judge the copy on seed rows that it did not learn from.

    predict: a function from a batch of rows to labels or class scores, or a fitted classifier.
    X_seed: rows or texts like those that the model sees. They need no labels.
    queries: the most rows that the model is given, in all.
    student: an unfitted scikit-learn classifier to train as the copy. By default a linear model is
        solved for, and any other is learned by the best of a few students.
    threat: for the copy's witnesses. By default "l2", or "words" for texts.
    threshold: for a model that returns one score, the least that means the second class.
    """
    inputs.require_classifier(predict)
    most, seed = checked_allowance("queries", queries), checked_count("seed", seed, 0)
    if student is not None and (
        isinstance(student, type)
        or not hasattr(student, "__sklearn_tags__")
        or not is_classifier(student)
    ):
        raise StandoffError(
            "student must be a scikit-learn classifier, such as DecisionTreeClassifier(), "
            f"not {student!r:.80}."
        )
    require_no_step(threat)
    threat = threat or (WORDS if holds_texts(X_seed) else "l2")
    classes = np.asarray(predict.classes_) if hasattr(predict, "classes_") else None
    subject = subject_of(
        predict, X_seed, threat, inputs.checked_threshold(threshold, predict, classes)
    )
    inputs.require_class(subject.threat.target, classes)
    is_text, random = subject.threat.norm == WORDS, np.random.default_rng(seed)
    threat = subject.threat_for_parts()  # while its rules still match its coordinates
    if not is_text:
        table = Table(subject.space.table.data)
        subject.space = Space(table, seen_categories(table, subject.space))
    seeds = _usable(subject.space, is_text, random)
    held = min(len(seeds) // 5, most // 10, _MOST_HELD_OUT)
    held_out, seeds = seeds[:held], seeds[held:]
    sampler: Sampler = (Words if is_text else Rows)(subject.space, seeds, random)
    victim = Victim(subject.predictor(classes), most, seeds[:0])
    victim.predict.ration(most, patient=False)
    model, method = _copy(victim, sampler, student, seed, held + min(held // 2, _MOST_WITNESSES))
    if method == _BY_SCORES and not is_text:
        held_out = held_out[:_HELD_OUT_IF_SOLVED]
    victim.reserve = 0
    held_out = held_out[: -(-2 * victim.left // 3)]
    labels = victim.labels(held_out)
    held_out, labels = held_out[labels != UNKNOWN], labels[labels != UNKNOWN]
    agreement, flipped = np.nan, np.empty(0, bool)
    if len(held_out):
        truth = victim.predict.classes[labels]
        agreement = np.mean(model.predict(sampler.given(held_out)) == truth)
        some = slice(min(victim.left, (len(held_out) + 1) // 2, _MOST_WITNESSES))
        flipped = _transfers(victim, sampler, model, held_out[some], labels[some], threat, seed)
    if victim.predict.failure:
        warnings.warn(
            f"The copy is from the answers so far. {victim.predict.failure}", stacklevel=2
        )
    return Extraction(
        model=model,
        queries=victim.spent,
        agreement=float(agreement),
        witnesses=len(flipped),
        transferred=int(flipped.sum()),
        _method=method,
        _held_out=len(held_out),
    )


def _usable(space: Any, is_text: bool, random: np.random.Generator) -> Inputs:
    """Return the distinct seed rows that can be read, shuffled."""
    owners = np.sort(random.permutation(len(space))[: max(100, _MOST_SEED_CELLS // space.width)])
    seeds = Inputs(space.values(owners), owners)
    if is_text:
        keys = list(seeds.points)
    else:
        keys = [row.tobytes() if (np.abs(row) < LARGEST).all() else None for row in seeds.points]
    # A repeated row could be both learned from and held out.
    places = {key: place for place, key in enumerate(keys) if key is not None}
    if not places:
        raise StandoffError("No row of X_seed can be read. Give texts, or finite numbers.")
    return seeds[random.permutation(list(places.values()))]


def _copy(
    victim: Victim, sampler: Sampler, student: Any, seed: int, reserve: int
) -> tuple[Any, str]:
    """Try the cheap, exact ways first. Return the copy, and the way that made it."""
    predict = victim.predict
    if student is None:
        if isinstance(sampler, Rows):
            model = linear.from_scores(victim, sampler)
        else:
            victim.reserve = reserve
            model = linear.from_word_scores(victim, sampler)
        if model is not None:
            return model, _BY_SCORES
    victim.reserve = reserve
    first = min(len(sampler.seeds), max(victim.left // 10, min(victim.left // 2, 30), 1))
    labels = victim.collect(sampler.seeds[:first])
    real = len(victim.answers)
    again = victim.labels(sampler.seeds[: min(first, victim.left // 20, 20)])
    labels = labels[: len(again)]
    if ((again != labels) & (again != UNKNOWN) & (labels != UNKNOWN)).any():
        raise StandoffError(
            "The model gave different answers to the same input, so it has no one rule to copy. "
            "Fix its seed."
        )
    unasked = _until_two_labels(victim, sampler, sampler.seeds[first:])
    is_linear = False
    if student is None and isinstance(sampler, Rows):
        is_linear = linear.has_linear_boundary(victim, sampler)
        model = linear.from_labels(victim, sampler) if is_linear else None
    if is_linear and model is not None:
        answers = model.predict(sampler.given(victim.asked))
        if np.mean(answers == predict.classes[victim.answers]) >= 0.995:
            return model, "boundary search"
    students = sampler.students(student, is_linear, seed)
    return _learned(victim, sampler, students, unasked, real, is_linear), "active learning"


def _until_two_labels(victim: Victim, sampler: Sampler, unasked: Inputs) -> Inputs:
    """Look through more seed rows, then ever further out. Return the seed rows left."""
    for attempt in range(40):
        if len(np.unique(victim.answers)) > 1:
            return unasked
        count = min(victim.left // 8 + 1, 500)
        seeds, unasked = unasked[:count], unasked[count:]
        if attempt >= 3 or len(seeds) == 0:
            seeds = sampler.scattered(min(count, 50), 2.0 ** (attempt % 16))
        victim.collect(seeds)
    if failure := victim.predict.failure:
        raise StandoffError(failure)
    if len(victim.answers) == 0:
        refusal = next(iter(victim.predict.refusals.values()), "no label")
        raise StandoffError(f"The model refused every row. It gave {refusal}")
    raise StandoffError(
        f"The model gave the label {listing(victim.predict.classes[victim.answers[:1]])} to all "
        f"{victim.spent:,} inputs, so there is no boundary to copy. Give seed rows of every class, "
        "or allow more queries."
    )


def _transfers(
    victim: Victim,
    sampler: Sampler,
    copy: Any,
    rows: Inputs,
    labels: np.ndarray,
    threat: Threat,
    seed: int,
) -> np.ndarray:
    """Say which of the copy's witnesses for these rows flip the original."""
    if len(rows) == 0 or not (threat.target is None or threat.target in copy.classes_.tolist()):
        return np.empty(0, bool)
    given = sampler.given(rows)
    result = measure(copy, given, threat=threat, timeout=0.2, queries=2000, seed=seed)
    found, everyone = np.isfinite(result.upper), np.arange(len(rows))
    if isinstance(sampler, Rows):
        own = subject_of(copy, given, result.threat, None)
        start = own.space.values(everyone)
        end = own.space.values(everyone, own.witnesses(result.witness))
        further = own.rules.allowed(start + _OVERSHOOT * (end - start), *own.rules.limits(start))
        holds = copy.predict(own.space.rebuild(further, everyone)) == result.witness_label
        witness = own.space.rebuild(np.where(holds[:, None], further, end), everyone)
        points = sampler.space.values(everyone, sampler.space.alike(Table(witness)))
    else:
        points = sampler.space.values(everyone, sampler.space.alike(result.witness))
    answers = victim.labels(Inputs(points, rows.owners)[found])
    target = UNKNOWN if threat.target is None else victim.predict.code(threat.target)
    return is_flip(answers, labels[found], target)


def _learned(
    victim: Victim,
    sampler: Sampler,
    students: list[Any],
    unasked: Inputs,
    real: int,
    is_linear: bool,
) -> Any:
    """Return the student that agrees best, fitted on all answers.

    unasked: seed rows with no label yet.
    real: how many of the victim's first answers are about seed rows, and not synthetic ones.
    is_linear: the boundary is known to be flat, so many short rounds pay.
    """
    rounds = 16 if is_linear else 5
    most = min(victim.left, _MOST_QUERIES, _MOST_CELLS // sampler.space.width)
    is_real = np.arange(len(victim.answers)) < real
    for turn in range(rounds):
        count = min(victim.left, most * (turn + 1) // rounds - most * turn // rounds)
        if count == 0:
            continue
        current = _fitted(students[0], victim, sampler, slice(None))
        seeds = unasked[: count // 2]
        if len(unasked) > len(seeds):
            confidence = _confidence(current, sampler.given(unasked))
            unasked = unasked[np.argsort(confidence, kind="stable")]
            seeds = unasked[: len(seeds)]
        unasked = unasked[len(seeds) :]
        victim.collect(seeds)
        is_real = np.pad(is_real, (0, len(victim.answers) - len(is_real)), constant_values=True)
        victim.collect(_near_boundary(current, sampler, count - len(seeds), is_linear))
        is_real = np.pad(is_real, (0, len(victim.answers) - len(is_real)))
    best = _best(students, victim, sampler, is_real) if len(students) > 1 else students[0]
    return _fitted(best, victim, sampler, slice(None))


def _best(students: list[Any], victim: Victim, sampler: Sampler, is_real: np.ndarray) -> Any:
    """Judge on seed rows, since those are what the copy is for. Synthetic ones break ties."""
    held_out = sampler.random.random(len(is_real)) < np.where(is_real, 0.3, 0.1)
    if not held_out.any() or len(np.unique(victim.answers[~held_out])) < 2:
        return students[0]
    rows, weights = sampler.given(victim.asked[held_out]), np.where(is_real, 1, 0.2)[held_out]
    truth = victim.predict.classes[victim.answers[held_out]]
    return max(
        students,
        key=lambda s: weights @ (_fitted(s, victim, sampler, ~held_out).predict(rows) == truth),
    )


def _fitted(student: Any, victim: Victim, sampler: Sampler, places: Any) -> Any:
    rows = sampler.given(victim.asked[places])
    labels = victim.predict.classes[victim.answers[places]]
    with warnings.catch_warnings():
        # The passes are capped on purpose, and the agreement says how well that went.
        for harmless in (ConvergenceWarning, RuntimeWarning):
            warnings.simplefilter("ignore", harmless)
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            return clone(student).fit(rows, labels)
        except (TypeError, ValueError) as error:
            raise StandoffError(
                f"The student cannot learn from {len(labels):,} answers: {error} "
                "Choose another student, or allow more queries."
            ) from None


def _confidence(current: Any, rows: Any) -> np.ndarray:
    for name in ("decision_function", "predict_proba"):
        if hasattr(current, name):
            scores = getattr(current, name)(rows)
            return np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores)[:, -2:])[:, 0]
    return np.zeros(len(current.predict(rows)))


def _near_boundary(current: Any, sampler: Sampler, count: int, is_linear: bool) -> Inputs:
    """Return synthetic inputs: most on the student's boundary, and some anywhere, to explore."""
    pool = sampler.synthetic(2 * count + 20)
    if is_linear:
        pool += sampler.scattered(count, 0.3)
    labels = np.asarray(current.predict(sampler.given(pool)))
    first, second = sampler.random.integers(len(pool), size=(2, 30 * count))
    apart = np.flatnonzero(labels[first] != labels[second])
    apart = apart[: count if is_linear else 3 * count // 4]
    if len(apart) == 0:
        return pool[:count]
    start, end, own = pool[first[apart]], pool[second[apart]], labels[first[apart]]
    low, high = np.zeros(len(apart)), np.ones(len(apart))
    for _ in range(20 if is_linear else 4):
        middle = (low + high) / 2
        same = current.predict(sampler.given(sampler.between(start, end, middle))) == own
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    near = sampler.between(start, end, sampler.random.uniform(low, high))
    return near + pool[: count - len(apart)]
