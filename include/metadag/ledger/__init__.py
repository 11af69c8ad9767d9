"""The ledger's events, and the state that they add up to. docs/ledger.md gives their stored form."""
