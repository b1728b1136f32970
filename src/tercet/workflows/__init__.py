"""Jobs that go all the way from data to pages: the demo, and sweeps."""
