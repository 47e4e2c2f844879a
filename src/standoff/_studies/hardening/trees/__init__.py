"""Robust training of decision trees, forests and boosted trees.

Each training row becomes a box: the features that an attacker can give it. A box may reach several
leaves of a tree, and it is safe only if the worst of them is right. One grower makes every tree,
by the adversarial Gini gain of Vos and Verwer (2021), which refines the robust splits of Chen,
Zhang, Boning and Hsieh (2019). Boosting minimises the loss at each row's worst leaves, as
Andriushchenko and Hein (2019) do. The trees then replace those of a plain refit.

Read boxes.py, splits.py, growing.py and ensembles.py. recipe.py joins them, and libraries/ reads
each library's settings and writes its trees.
"""
