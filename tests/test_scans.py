"""Scans and the check of the resolution."""

import csv
import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest
import xarray as xr
from support import NONLINEAR, command, gyroweave, small_case, write_input
from test_modes import ITG
from testbed import GYROWEAVE, find_mpi

from gyroweave import InputError
from gyroweave.analysis.scans import point
from gyroweave.analysis.scans.api import check_resolution, scan
from gyroweave.analysis.scans.axes import parse_axes, points, winding_order
from gyroweave.solver.eigenmodes import modes

TINY = ITG | {"N_RADIAL": 2}
TURBULENT = ITG | NONLINEAR | {"MAX_TIME": 1, "PRINT_STEP": 1, "DELTA_T": 0.05, "AMP": 0.05}


def test_lists_ranges_and_joined_keys_are_read():
    axes = parse_axes(["ky=0.1:0.5:5", "N_XI=8, 4,8", "DLNNDR_1,DLNNDR_2=1d0:100:3:log"])
    assert axes == {
        "KY": [0.1, 0.2, 0.3, 0.4, 0.5],
        "N_XI": [8, 4],
        "DLNNDR_1,DLNNDR_2": [1, 10, 100],
    }
    assert points(axes)[1] == {"KY": 0.1, "N_XI": 8, "DLNNDR_1": 10, "DLNNDR_2": 10}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to scan"),
        (["KY"], "no '='"),
        (["KYY=1"], "did you mean KY"),
        (["KY="], "not a number"),
        (["KY=1,nan"], "not a number"),
        (["KY=1:2"], "not a range"),
        (["KY=0.1:1:0.1"], "counts the points"),
        (["KY=0:1:3:log"], "zero"),
        (["N_XI=4:5:3"], "whole number"),
        (["KY=1", "Q,KY=2"], "twice"),
        (["KY=1:2:1000", "Q=1:2:1000"], "at most"),
    ],
)
def test_bad_axes_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        parse_axes(arguments)


def test_each_point_follows_a_neighbour():
    axes = {"KY": [3, 1, 2], "Q": [1, 2], "S": [2, 1, 3]}
    order = winding_order(axes)
    places = np.array([list(keys.values()) for keys in points(axes)])[order]
    assert sorted(order) == list(range(18))
    assert (np.abs(np.diff(places, axis=0)).sum(axis=1) == 1).all()


def test_a_scan_survives_a_bad_point_and_computes_nothing_twice(tmp_path, monkeypatch):
    calls = []

    def watched(case, *arguments, **options):
        calls.append((case["RMIN"], len(options["start"])))
        if case["RMIN"] == 0.45:
            raise ZeroDivisionError("a fault")
        return modes(case, *arguments, **options)

    monkeypatch.setattr(point, "modes", watched)
    case = small_case(TINY)
    data = scan(case, {"RMIN": [0.4, 9, 0.45, 0.5]}, out=tmp_path, jobs=1)
    assert data["status"].values.tolist() == ["unstable", "failed", "failed", "unstable"]
    assert "below RMAJ" in data["message"].sel(RMIN=9).item()
    assert calls == [(0.4, 0), (0.45, 4), (0.5, 4)]
    (alone,) = modes(case.replace(RMIN=0.5))
    assert data["gamma"].sel(RMIN=0.5).item() == pytest.approx(alone.gamma, rel=1e-3)
    assert data["energy_flux"].dims == ("RMIN", "species")

    xr.testing.assert_identical(xr.load_dataset(tmp_path / "scan.nc"), data)
    rows = list(csv.DictReader((tmp_path / "scan.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == data["status"].values.tolist()
    assert float(rows[3]["gamma"]) == data["gamma"][3]

    calls.clear()
    scan(case, {"RMIN": [0.5, 0.4]}, out=tmp_path, jobs=1)
    assert calls == []
    idle = scan(case.replace(RMIN=0.5), {"GAMMA_E": [0.1]}, out=tmp_path, jobs=1)
    assert len(calls) == 1
    assert idle["message"].item().startswith("GAMMA_E=0.1 has no effect")


def test_a_scan_of_runs_starts_warm_and_gives_error_bars(tmp_path, monkeypatch):
    monkeypatch.setattr(point, "_QUENCHED", -np.inf)  # so short a run has hardly any flux
    data = scan(small_case(TURBULENT), {"DLNTDR_1": [4, 4.1]}, out=tmp_path, jobs=1)
    assert set(data["status"].values) <= {"saturated", "unconverged"}, data["message"].values
    summaries = [
        json.loads((tmp_path / folder / "summary.json").read_text())
        for folder in data["folder"].values
    ]
    totals = [summary["fluxes"]["total_energy"] for summary in summaries]
    assert data["total_energy_flux_error"].values.tolist() == [total["error"] for total in totals]
    logs = [(tmp_path / f / "out.cgyro.info").read_text() for f in data["folder"].values]
    assert ["Initializing with restart data" in log for log in logs] == [False, True]


def test_a_scan_outlives_a_worker_and_resumes_after_a_signal(tmp_path):
    arguments = ["scan", write_input(tmp_path, TINY), "KY=0.2:0.4:8", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*arguments, "--jobs", 2), **pipes) as process:
        lines = iter(process.stderr)
        next(line for line in lines if line.startswith("KY="))
        os.kill(psutil.Process(process.pid).children()[0].pid, signal.SIGKILL)
        next(line for line in lines if "failed" in line)
        process.terminate()
        first = [row["status"] for row in json.loads(process.stdout.read())["points"]]
    assert process.returncode == 75
    assert first.count("failed") == 1
    assert {"pending", "unstable"} <= set(first)

    done = gyroweave(*arguments, "--jobs", 1)
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in json.loads(done.stdout)["points"]] == ["unstable"] * 8
    assert done.stderr.count("KY=") == 8 - first.count("unstable")


@pytest.mark.long
def test_ranks_share_a_scan(tmp_path):
    arguments = [*GYROWEAVE, "scan", write_input(tmp_path, TINY), "KY=0.2,0.3,0.4"]
    done = find_mpi().run(2, arguments, timeout=240)
    table = done.check().splitlines()
    assert [line.split()[:2] for line in table[1:4]] == [
        [k, "unstable"] for k in ("0.2", "0.3", "0.4")
    ]
    assert done.stderr.count("KY=") == 3


def test_the_resolution_check_names_the_coarse_dimension():
    case = small_case(ITG, N_RADIAL=6, N_THETA=4, DELTA_T=0.02)
    found = check_resolution(case, only=["N_THETA", "DELTA_T"], jobs=1)
    assert (found.unconverged, found.converged) == (["N_THETA"], False)
    theta, step = found.refinements
    assert (theta.keys, step.keys) == ({"N_THETA": 6}, {"DELTA_T": 0.01})
    old, new = (complex(m.omega, m.gamma) for (m,) in map(modes, (case, case.replace(N_THETA=6))))
    assert theta.change == pytest.approx(abs(new - old) / max(abs(old), abs(new)), rel=0.01)


@pytest.mark.long
@pytest.mark.parametrize(("keys", "dimensions"), [(TINY, 6), (TURBULENT, 9)])
def test_the_resolution_command_refines_every_dimension(tmp_path, keys, dimensions):
    done = gyroweave("resolution", write_input(tmp_path, keys), "--json", "--jobs", 1)
    assert done.returncode == 1, done.stderr
    refinements = json.loads(done.stdout)["refinements"]
    assert len(refinements) == dimensions
    assert all(refined["change"] is not None for refined in refinements)
    assert "Not converged" in gyroweave("resolution", tmp_path).stdout
