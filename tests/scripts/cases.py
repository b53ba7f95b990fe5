"""Runs a module's unittest cases, and reports each as cmocka does, for count-cases.awk."""

import os
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LATHE_BUILD", ROOT / "build"))


class Result(unittest.TextTestResult):
    def startTest(self, test):
        super().startTest(test)
        self.counts = len(self.failures) + len(self.errors), len(self.skipped)
        print("[ RUN      ]", test._testMethodName, flush=True)

    def stopTest(self, test):
        super().stopTest(test)
        verdict = "[       OK ]"
        if len(self.failures) + len(self.errors) > self.counts[0]:
            verdict = "[  FAILED  ]"
        elif len(self.skipped) > self.counts[1]:
            verdict = f"skipped: {self.skipped[-1][1]}\n[  SKIPPED ]"
        print(verdict, test._testMethodName, flush=True)


def main():
    runner = unittest.TextTestRunner(sys.stdout, verbosity=0, resultclass=Result)
    unittest.main(testRunner=runner)
