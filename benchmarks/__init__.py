"""Times the product beside its baselines. docs/benchmarks.md has the method and the figures."""
