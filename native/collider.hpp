// The binding of `Collisions`. backends/cpu/collider.py is its other half.
#pragma once

#include <optional>

#include "collisions.hpp"
#include "resolvent_reader.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

class Collider {
  public:
    Collider(const Block& block, ThreadPool& pool, nb::handle scope)
        : block_(block), scope_(read_scope(block, scope)), collisions_(block, pool, scope_) {}

    void set_plane(Index plane, nb::handle factors) {
        require(plane >= 0 && plane < block_.planes, "no such plane");
        std::vector<Resolvent> resolvents;
        for (const Share& share : scope_.shares) {
            resolvents.push_back(read_resolvent(factors.attr("resolvents")[resolvents.size()],
                                                share.n_energy, 2 * std::ssize(scope_.pitch)));
        }
        Attributes terms(factors);
        const auto rank = terms.length("shape");
        require(rank <= Collisions::max_rank(block_), "too many amplitudes");
        require(rank_.value_or(rank) == rank, "the planes differ in their amplitudes");
        rank_ = rank;
        const Index profiles = rank * block_.n_species * scope_.n_energy, modes = scope_.modes;
        const LowRankData data{
            rank,
            terms.integer("n_restoring"),
            terms.array<Index, Index>("shape", rank),
            terms.array<Real>("column", profiles),
            terms.array<Real>("row", profiles),
            terms.array<Real>("closure", scope_.closed ? modes * rank * rank : 0),
            terms.array<Real>("s", modes),
            terms.array<bool, bool>("active", modes)};
        const nb::gil_scoped_release unlocked;
        collisions_.set_plane(plane, std::move(resolvents), data);
    }

    void moments(ComplexArray out, Array<Real> h, ComplexArray fields) {
        if (rank_.value_or(0) == 0) return;
        const CollisionArguments arguments{.state = state_view(block_, h),
                                           .fields = field_view(block_, fields),
                                           .moments = per_amplitude(out)};
        const nb::gil_scoped_release unlocked;
        collisions_.run(arguments);
    }

    void apply(Array<Real> out, Real weight, Array<Real> h, ComplexArray fields,
               std::optional<ComplexArray> amplitudes) {
        require(amplitudes || scope_.closed || rank_.value_or(0) == 0,
                "some of the velocities cannot find the amplitudes alone");
        const CollisionArguments arguments{
            .state = state_view(block_, h),
            .fields = field_view(block_, fields),
            .out = state_view(block_, out),
            .weight = weight,
            .amplitudes = amplitudes ? per_amplitude(*amplitudes) : nullptr};
        const nb::gil_scoped_release unlocked;
        collisions_.run(arguments);
    }

  private:
    static Scope read_scope(const Block& block, nb::handle object) {
        Attributes scope(object);
        const Index half = scope.length("pitch"), count = scope.length("shares") / 4;
        const Real* const pitch = scope.array<Real>("pitch", half);
        const Real* const weight = scope.array<Real>("pitch_weight", half);
        const Share* const shares = scope.array<Share, Index>("shares", count);
        Scope made{scope.integer("n_energy"), scope.integer("first_mode"),
                   scope.integer("modes"),    nb::cast<bool>(object.attr("closed")),
                   {pitch, pitch + half},     {weight, weight + half},
                   {shares, shares + count}};
        require(made.first_mode >= 0 && made.first_mode + made.modes <= block.modes(),
                "no such modes");
        for (const Share& share : made.shares) {
            require(share.first_lane >= 0 &&
                        share.first_lane + share.n_energy * half <= block.groups * kLanes,
                    "no such velocities");
        }
        return made;
    }

    Scalar* per_amplitude(const ComplexArray& array) const {
        return view<Scalar>(array, rank_.value_or(0) * block_.planes * scope_.modes, "amplitudes");
    }

    const Block& block_;
    Scope scope_;
    Collisions collisions_;
    std::optional<Index> rank_;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
