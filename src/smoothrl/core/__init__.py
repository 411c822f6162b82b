"""What every role shares: the config, the ledger, timing, errors and interfaces."""
