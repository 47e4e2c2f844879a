import pytest

import standoff
from standoff._report import pictures
from tests.report.pages import parsed


@pytest.fixture
def page(tmp_path, monkeypatch):
    """Write a report and read it back. Drawing the chart is slow, and has tests of its own."""
    monkeypatch.setattr(pictures, "chart", lambda *_: "data:,")

    def written(result, **options):
        standoff.report(result, tmp_path / "report.html", **options)
        return parsed((tmp_path / "report.html").read_text("utf-8"))

    return written
