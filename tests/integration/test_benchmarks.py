"""The benchmarks are not run by the tests, so this catches at least a stale import."""

import pkgutil
from importlib import import_module

import benchmarks
from benchmarks.__main__ import SUITES


def test_benchmark_modules_import_and_suites_are_callable():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {name: import_module(f"benchmarks.{name}") for name in names}
    assert all(callable(modules[name].run_suite) for name in SUITES)
