"""The tests run on Lathe's default device, against whichever package `import lathe` finds."""

import os

import numpy as np
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

pytest.register_assert_rewrite("helpers")


@pytest.fixture
def random():
    """Gives seeded float32 arrays of a shape."""
    generator = np.random.default_rng(17)
    return lambda *shape: generator.standard_normal(shape, dtype=np.float32)


def pytest_addoption(parser):
    parser.addoption("--cases", action="store_true", help="report each case as cmocka does")


class CaseReporter:
    """For scripts/count-cases.awk and scripts/gpu_tests.py."""

    def __init__(self):
        self.verdicts = {}

    def note(self, report):
        if report.failed:
            self.verdicts[report.nodeid] = "[  FAILED  ]"
        elif report.skipped:
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self.verdicts[report.nodeid] = f"skipped: {reason}\n[  SKIPPED ]"
        elif report.when == "call":
            self.verdicts[report.nodeid] = "[       OK ]"

    def pytest_collectreport(self, report):
        self.note(report)

    def pytest_runtest_logreport(self, report):
        self.note(report)

    def pytest_terminal_summary(self, terminalreporter):
        for name, verdict in self.verdicts.items():
            terminalreporter.write_line(f"[ RUN      ] {name}\n{verdict} {name}")


def pytest_sessionfinish(session, exitstatus):
    """Files that are skipped whole are no failure."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and not session.config.option.keyword:
        session.exitstatus = pytest.ExitCode.OK


def pytest_configure(config):
    if config.getoption("--cases"):
        config.pluginmanager.register(CaseReporter())
