"""Day states and batches, from recorded facts and a given today. No I/O and no clock."""
