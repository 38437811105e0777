"""The Poisson bracket by zero-padded transforms."""

import numpy as np
from scipy import fft

from gyroweave.model.arrays import Complex, Real


def poisson_bracket(f: Complex, g: Complex) -> Complex:
    """∂x f ∂y g − ∂y f ∂x g without aliasing, for spectra whose last axes are (n, p)."""
    n_toroidal, n_radial = f.shape[-2:]
    n, p = np.arange(n_toroidal)[:, None], np.arange(n_radial) - n_radial // 2
    n_y = fft.next_fast_len(3 * n_toroidal, real=True)
    n_x = fft.next_fast_len((3 * n_radial + 1) // 2)

    def on_grid(spectrum: Complex) -> Real:
        padded = np.zeros((*spectrum.shape[:-1], n_x), dtype=complex)
        padded[..., p] = spectrum
        # The real transform drops the imaginary part of n = 0, which makes that row Hermitian.
        return np.asarray(fft.irfft(fft.ifft(padded, norm="forward"), n_y, -2, norm="forward"))

    product = on_grid(1j * p * f) * on_grid(1j * n * g) - on_grid(1j * n * f) * on_grid(1j * p * g)
    rows = fft.rfft(product, axis=-2, norm="forward")[..., :n_toroidal, :]
    return np.asarray(fft.fft(rows, norm="forward")[..., p])
