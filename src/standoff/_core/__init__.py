"""What every layer shares: threats, errors, protocols, threads and compiled loops."""
