"""Private services on this machine, for the demo, the command line and the tests."""
