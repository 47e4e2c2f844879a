"""The step that a booster applies to named categories before its trees see them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import Unsupported
from standoff._domains.frames import as_pandas
from standoff._preprocess.features import Features


class NativeCodes:
    """What a booster does to named categories, as one more step of the pipeline."""

    def __init__(self, categories: dict[int, Any]) -> None:
        self.known = {k: pd.Index(known) for k, (known, recoded) in categories.items() if recoded}

    def transform(self, rows: Any) -> np.ndarray:
        frame = pd.DataFrame(as_pandas(rows))
        columns = [
            self._codes(k, cells) if k in self.known else cells.to_numpy(float, na_value=np.nan)
            for k, (_, cells) in enumerate(frame.items())
        ]
        return np.stack(columns, axis=1)

    def read(self, features: Features) -> Features:
        lookups = dict(features.lookups)
        for k in self.known:
            if k not in lookups or lookups[k].values is None:
                raise Unsupported("categories that another step has turned into numbers")
            lookups[k] = lookups[k]._replace(
                values=self._codes(k, lookups[k].values).astype(object)
            )
        return replace(features, lookups=lookups)

    def _codes(self, feature: int, cells: Any) -> np.ndarray:
        cells = np.asarray(cells, object)
        places = self.known[feature].get_indexer(pd.Index(cells, object))
        return np.where((places < 0) | pd.isna(cells), np.nan, places)
