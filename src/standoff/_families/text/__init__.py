"""Bag-of-words models of text: the fewest words to append, delete or edit that flip a text.

For linear scores this is an integer program, solved by branch and bound on a knapsack relaxation.
Other classifiers of counts go to their own family's solver, and a black box gets the good-word
attack of Lowd and Meek (2005). Read in this order:

    form.py, allowed_range.py, specification.py    the model, the threat, and the certificate
    solve/solver.py, radius_search.py, branch_and_bound.py, knapsack.py    linear scores
    solve/ngrams.py, counts.py, spelling.py        word order; other classifiers; back to a text
    effects.py, locality.py, overlaps.py           edits in place, as changes to the counts
    solve/edits.py, edit_knapsack.py, lazy_greedy.py    linear scores under those
    solve/good_words.py, queries.py                black boxes
    check/checker.py, edits.py; read/
"""
