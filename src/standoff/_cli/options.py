"""Options that more than one command takes."""

import click

label_option = click.option(
    "--label",
    metavar="COL",
    help="The column of true labels: its name, or its position from 1 (-1 is the last).",
)
labels_option = click.option(
    "--labels", metavar="FILE", help="A file of true labels: IDX, .npy, or text with one per line."
)
text_option = click.option(
    "--text",
    multiple=True,
    metavar="COL",
    help="Read this column as categories, even if it looks like numbers. May be repeated. "
    "For a model of texts, the column that holds them (default: the longest).",
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="Of a table of texts, such as cp1252 (default UTF-8)."
)
