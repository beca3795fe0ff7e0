"""Price tests on real traffic."""
