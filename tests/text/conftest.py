import numpy as np
import pytest

SPAMMY = "free prize claim cash winner urgent offer click bonus deal".split()  # noqa: SIM905
HAMMY = "lunch thanks meeting later home sorry notes café tomorrow mum".split()  # noqa: SIM905
NEUTRAL = "the you to and now for this your is it".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def messages():
    """Short texts, of which every third is spam, and their labels."""
    random = np.random.default_rng(0)
    labels = np.where(np.arange(90) % 3, "ham", "spam")
    often = np.arange(10, 0, -1) / 55
    texts = []
    for label in labels:
        words = random.choice(SPAMMY if label == "spam" else HAMMY, 4, p=often).tolist()
        texts.append(" ".join(words + random.choice(NEUTRAL, 3).tolist()).capitalize() + "!")
    return texts, labels
