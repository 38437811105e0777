// From `Resolvent` of model/collisions/resolvent.py to ours.
#pragma once

#include <deque>

#include "attributes.hpp"
#include "resolvent.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

inline Resolvent read_resolvent(nb::handle object, Index n_energy, Index n_xi) {
    Attributes factors(object), scattering(object.attr("operator"));
    const auto method = static_cast<Method>(factors.integer("method"));
    const Index size = n_energy * n_xi, modal = method >= Method::kDiagonalised ? size : 0;
    const Real* eigenvalues = factors.array<Real>("eigenvalues", 2 * modal);
    std::deque<Attributes> terms;  // they keep their arrays alive
    std::vector<ProductData> products;
    for (const nb::handle product : nb::object(object.attr("operator").attr("products"))) {
        Attributes& term = terms.emplace_back(product);
        products.push_back({term.array<Real>("speed", n_energy * n_energy),
                            term.array<Real>("pitch", n_xi * n_xi),
                            term.integer("diffusive") != 0});
    }
    return Resolvent(
        {method, n_energy, n_xi, scattering.array<Real>("pitch", size * n_xi),
         scattering.array<Real>("speed", n_energy * n_energy),
         scattering.array<Real>("diffusion", size),
         factors.array<Real>("inverse", size * (method == Method::kBlocks ? n_xi : size)),
         factors.array<Real>("x", modal * modal), factors.array<Real>("y", modal * modal),
         eigenvalues, eigenvalues + modal, std::move(products)});
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
