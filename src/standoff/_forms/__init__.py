"""Decision rules as plain arrays, and the arithmetic that solvers and checkers share.

Every form has these:

    method          its name in a saved result, and its key among the solvers and the checkers
    norms           those in which it can be bounded
    inputs          the map from a row to the features that its classifier sees
    proves_labels   whether, for a task, a bound above zero proves the label: that saves a `predict`
    closes          whether its solver finds witnesses, and is exact given time
    classes         every label that the model can give
    fingerprint     of the model's stored numbers
    examples, labels    features from which a search by queries can start, or None; their classes
"""

from standoff._forms.curved import Curved
from standoff._forms.linear import Linear
from standoff._forms.multilabel import MultiLabel
from standoff._forms.network.form import Network
from standoff._forms.ranking import Ranking
from standoff._forms.shells import Shells
from standoff._forms.trees import Trees

Form = Ranking | Shells | Linear | Curved | Trees | Network | MultiLabel
