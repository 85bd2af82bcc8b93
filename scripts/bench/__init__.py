"""The benchmark suites, and the harness that they share."""
