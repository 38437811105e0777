"""ReFrame checks of latency, bandwidth and the compute devices. Nothing has to be built.

    reframe -c examples/reframe/fabric_checks.py -r --performance-report

They run on any partition with an MPI launcher. The references are those of Azure HBv3 and of a
Tesla T4, for partitions named azure:hbv3 and azure:t4; put your own beside them. Without a
reference for a partition, ReFrame reports the figures and checks only the verdict.
"""

# ruff: noqa: ANN401, RUF012 (ReFrame gives each test its own copy of these attributes)

import json
from pathlib import Path
from typing import Any

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import performance_function, run_after, sanity_function, variable


class FabricCheck(rfm.RunOnlyRegressionTest):
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    executable = "gyroweave"
    tags = {"fabric"}
    time_limit = "10m"
    # Further options of the command, such as --memory gpu.
    options = variable(str, value="")

    def run_command(self, *words: str) -> None:
        self.executable_opts = ["fabric", *words, self.options, "--out", "results.json"]

    @sn.deferrable
    def lowest(self, test: str, metric: str) -> Any:
        """Over the devices of all nodes."""
        results = json.loads(Path(self.stagedir, "results.json").read_text())["results"]
        return min(result[metric] for result in results if result["test"] == test)

    @sanity_function
    def finished_without_fault(self) -> Any:
        run = json.loads(Path(self.stagedir, "results.json").read_text())
        return sn.all(
            [
                sn.assert_true(run["complete"] and run["results"], "the run did not finish"),
                sn.assert_eq(run["faults"], [], "faults were found: {0}"),
                sn.assert_eq(sum(r["wrong"] for r in run["results"]), 0, "{0} values were wrong"),
            ]
        )


class PairCheck(FabricCheck):
    num_tasks = 2
    num_tasks_per_node = 1


@rfm.simple_test
class FabricLatency(PairCheck):
    reference = {"azure:hbv3": {"latency": (1.59, None, 0.31, "us")}}

    @run_after("setup")
    def choose_command(self) -> None:
        self.run_command("bench", "latency", "--sizes", "1")

    @performance_function("us")
    def latency(self) -> Any:
        return self.lowest("latency", "seconds") * 1e6


@rfm.simple_test
class FabricBandwidth(PairCheck):
    reference = {"azure:hbv3": {"bandwidth": (24508, -0.21, None, "MB/s")}}

    @run_after("setup")
    def choose_command(self) -> None:
        self.run_command("bench", "bandwidth", "--sizes", "4MiB")

    @performance_function("MB/s")
    def bandwidth(self) -> Any:
        return self.lowest("bandwidth", "bytes_per_second") / 1e6


@rfm.simple_test
class FabricBurn(FabricCheck):
    num_tasks = 1
    reference = {
        "azure:t4": {
            "single": (4454, -0.17, None, "Gflop/s"),
            "double": (252, -0.11, None, "Gflop/s"),
        }
    }

    @run_after("setup")
    def choose_command(self) -> None:
        self.run_command("burn")

    @performance_function("Gflop/s")
    def single(self) -> Any:
        return self.lowest("burn-single", "flops_per_second") / 1e9

    @performance_function("Gflop/s")
    def double(self) -> Any:
        return self.lowest("burn-double", "flops_per_second") / 1e9

    @performance_function("GB/s")
    def memory_bandwidth(self) -> Any:
        return self.lowest("memory-bandwidth", "bytes_per_second") / 1e9
