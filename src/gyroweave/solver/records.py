"""What a simulation writes at each output step."""

import numpy as np

from gyroweave.solver.simulation import Simulation
from gyroweave.storage.series import Record, plotted_planes


def make_record(simulation: Simulation, seconds: dict[str, float]) -> Record:
    case, fluxes, frequency = simulation.case, simulation.fluxes(), simulation.frequency()
    moments = distribution = None
    if case["MOMENT_PRINT_FLAG"] == 1:
        moments = simulation.fluid_moments(plotted_planes(simulation.model))
    if case["H_PRINT_FLAG"] == 1 and case.grid.n_toroidal == 1:
        distribution = np.array([simulation.non_adiabatic(j) for j in range(case.grid.n_theta)])
    return Record(
        time=simulation.time,
        field_error=simulation.field_error(),
        step_error=simulation.history.step_error,
        frequency=frequency.value,
        frequency_spread=frequency.spread,
        fields=simulation.fields,
        flux=fluxes.mean,
        central_flux=fluxes.central,
        flux_harmonics=simulation.flux_harmonics() if case["GFLUX_PRINT_FLAG"] == 1 else None,
        fluid_moments=moments,
        distribution=distribution,
        seconds=seconds,
        step_proposal=simulation.step_proposal,
    )
