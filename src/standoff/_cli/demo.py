"""`standoff demo`."""

from typing import TYPE_CHECKING

import click

from standoff._cli.terminal import check_line, show, tell
from standoff._core.figures import at_least, at_most

if TYPE_CHECKING:
    import numpy as np

    from standoff._result.result import Result

_TRAINING_ROWS = 1297
_SHADES = " .:-=+*#%@"


@click.command()
def demo() -> None:
    """Measure a 1-nearest-neighbour classifier of handwritten digits."""
    tell("The first run compiles the solver, which takes about a quarter of a minute.")
    from sklearn.datasets import load_digits
    from sklearn.neighbors import KNeighborsClassifier

    import standoff
    from standoff._result.summary import answer

    X, y = load_digits(return_X_y=True)
    X /= 16
    model = KNeighborsClassifier(1).fit(X[:_TRAINING_ROWS], y[:_TRAINING_ROWS])
    X, y = X[_TRAINING_ROWS:], y[_TRAINING_ROWS:]
    show(
        f"A 1-nearest-neighbour model of 8x8 digits gets {model.score(X, y):.1%} of {len(y)} new "
        "ones right.\nHow small a change flips each prediction?\n"
    )
    result = standoff.measure(model, X, y, threat=standoff.Threat("l2", bounds=(0, 1)))
    show(f"{result!r}\n")
    show("\n".join(answer(result, budget) for budget in (0.25, 0.5)))
    show(f"\n{_example(result)}\n")
    show(check_line(result, standoff.check(result, model, strict=True).proved))


def _example(result: "Result") -> str:
    """Draw a rightly labelled digit that is easier to flip than nine in ten."""
    right = (result.label == result.y).nonzero()[0]
    row = right[result.upper[right].argsort(kind="stable")[len(right) // 10]]
    before = [f"read as {result.label[row]}", *_picture(result.X[row])]
    after = [f"read as {result.witness_label[row]}", *_picture(result.witness[row])]
    heading = (
        f"Row {row} flips with a change of {at_most(result.upper[row])}, "
        f"and provably with none below {at_least(result.lower[row])}:"
    )
    pairs = zip(before, after, strict=True)
    return "\n".join([heading, *(f"  {left:^16}    {right:^16}".rstrip() for left, right in pairs)])


def _picture(pixels: "np.ndarray") -> list[str]:
    levels = (pixels.reshape(8, 8) * (len(_SHADES) - 1)).round().astype(int)
    # A character is about twice as tall as it is wide.
    return ["".join(2 * _SHADES[level] for level in line) for line in levels]
