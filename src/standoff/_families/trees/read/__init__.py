"""Reading tree ensembles: each library's layout into `Nodes` and a `Tally`, then into cells."""
