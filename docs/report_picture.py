"""Makes report.png from the digits that come with scikit-learn. It needs chromium on the PATH."""

import os
import subprocess
import tempfile
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits
from sklearn.svm import SVC

import standoff

WIDTH, HEIGHT = 920, 1150
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --disable-lcd-text"
)

X, y = load_digits(return_X_y=True)
model = SVC().fit(X[:1297] / 16, y[:1297])
threat = standoff.Threat("l2", bounds=(0, 1))
result = standoff.measure(model, X[1297:] / 16, y[1297:], threat=threat)

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
    folder = Path(name)
    standoff.report(result, folder / "report.html", budget=0.25)
    frames = (
        f'<iframe src="report.html{part}" width="{WIDTH}" height="{HEIGHT}" style="border: 0">'
        "</iframe>"
        for part in ("", "#weakest")
    )
    (folder / "both.html").write_text(f'<body style="margin: 0; display: flex">{"".join(frames)}')
    command = ["chromium", *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--window-size={2 * WIDTH},{HEIGHT + 200}", f"--screenshot={folder / 'both.png'}"]
    subprocess.run([*command, (folder / "both.html").as_uri()], check=True, capture_output=True)
    picture = Image.open(folder / "both.png").convert("RGB").crop((0, 0, 2 * WIDTH, HEIGHT))
    picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    picture.save(Path(__file__).with_name("report.png"), optimize=True)
