"""Run the command line as `python -m standoff`."""

from standoff._cli import main

main(prog_name="standoff")
