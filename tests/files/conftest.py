import pytest

from standoff._io.models import load_model, save_model


@pytest.fixture
def reload(tmp_path):
    def through_a_file(model):
        save_model(model, tmp_path / "model.skops")
        return load_model(tmp_path / "model.skops")

    return through_a_file
