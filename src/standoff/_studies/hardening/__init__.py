"""`harden`: a model that is proven safe on more rows.

Nothing here is trusted. A recipe proposes models, and `measure` judges each on rows that it did not
learn from. Read in this order:

    harden.py, outcome.py      the call, and what it reports
    context.py, defences.py    what a recipe is given and must yield, and the table of them
    search.py, judge.py        the search over recipes, and the figures that it goes by
    overlap.py                 whether any model could be safe at the budget
    minibatches.py, reach.py   what recipes share: a timed schedule, and each row's box

Each other file or folder holds the recipes for one kind of model.
"""
