"""Speed beside fair baselines: ``python -m benchmarks``. Figures are in docs/performance.md."""
