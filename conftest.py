"""Configuration shared by the tests and the package's docstring examples."""

import os

import pytest

# The pytest-xdist workers inherit these, so that each does not start one BLAS thread per core.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


def pytest_xdist_auto_num_workers(config):
    """Run the whole suite on up to 4 workers, and selected paths in the main process."""
    if config.args_source == pytest.Config.ArgsSource.ARGS:
        return 0
    return min(os.process_cpu_count() or 1, 4)


@pytest.fixture(autouse=True, scope="session")
def _provide_pyrelfac(doctest_namespace):
    import pyrelfac

    doctest_namespace["pyrelfac"] = pyrelfac
