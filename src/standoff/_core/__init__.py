"""What every layer shares: threats, results, errors, threads and compiled loops."""
