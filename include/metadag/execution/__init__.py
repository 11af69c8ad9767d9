"""Planning, building and testing one node against the ledger."""
