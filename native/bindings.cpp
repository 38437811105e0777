// Checks types and sizes, makes views, releases the GIL and calls the kernels.
// backends/cpu/native.py describes this interface for the type checker.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <complex>
#include <optional>
#include <string>

#include "collisions.hpp"
#include "reductions.hpp"
#include "stage.hpp"

namespace nb = nanobind;

namespace gyroweave::inline GYROWEAVE_ISA {

template <class Element>
using Array = nb::ndarray<Element, nb::c_contig, nb::device::cpu>;
using ComplexArray = Array<std::complex<Real>>;
using WeightedStates = std::vector<std::pair<Real, Array<Real>>>;

void require(bool holds, const std::string& what) {
    if (!holds) throw nb::value_error(("kernel argument: " + what).c_str());
}

// The array's memory as exactly `count` items.
template <class Item, class Element>
Item* view(const Array<Element>& array, Index count, const std::string& name) {
    require(array.nbytes() == count * sizeof(Item), name + " has the wrong size");
    require(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(Item) == 0,
            name + " is not aligned");
    return reinterpret_cast<Item*>(array.data());
}

// Reads the attributes of a Python object, and keeps the arrays among them alive.
class Attributes {
  public:
    explicit Attributes(nb::handle object) : object_(nb::borrow(object)) {}

    Index integer(const char* name) const { return nb::cast<Index>(object_.attr(name)); }
    Index length(const char* name) const {
        return nb::cast<Index>(object_.attr(name).attr("size"));
    }

    template <class Item, class Element = Real>
    const Item* array(const char* name, Index count) {
        const auto values = nb::cast<Array<const Element>>(object_.attr(name));
        kept_.emplace_back(values);
        return view<const Item>(values, count, name);
    }

  private:
    nb::object object_;
    std::vector<nb::ndarray<nb::ro>> kept_;
};

Block read_block(Attributes& tables) {
    Block block{};
    block.n_toroidal = tables.integer("n_toroidal");
    block.n_radial = tables.integer("n_radial");
    block.n_species = tables.integer("n_species");
    block.n_field = tables.integer("n_field");
    block.planes = tables.integer("planes");
    block.stored_planes = tables.integer("stored_planes");
    block.groups = tables.integer("groups");
    block.group_stride = tables.integer("group_stride");
    block.plane_stride = tables.integer("plane_stride");
    require(block.group_stride >= divide_up(block.modes(), kLanes) * kLanes &&
                block.plane_stride >= block.groups * block.group_stride,
            "the strides leave no room for whole tiles");
    const Index cells = block.stored_planes * block.plane_stride;
    block.species_of_group = tables.array<Index, Index>("species_of_group", block.groups);
    block.ring = tables.array<Vec>("ring", cells);
    block.disc = tables.array<Vec>("disc", cells);
    block.group_table =
        tables.array<GroupCoefficients>("group_table", block.stored_planes * block.groups);
    return block;
}

Stencil read_stencil(Attributes& tables, const Block& block) {
    const Index half_width = tables.integer("half_width"), links = 3 * block.modes();
    return {half_width,
            tables.array<Real>("derivative", half_width + 1),
            tables.array<Real>("filter", half_width + 1),
            tables.array<Neighbour, Index>("neighbours", block.planes + 2 * half_width),
            tables.array<Index, Index>("link_mode", links),
            tables.array<Scalar, std::complex<Real>>("link_phase", links)};
}

Resolvent read_resolvent(nb::handle object, Index n_energy, Index n_xi) {
    Attributes factors(object), scattering(object.attr("operator"));
    const auto method = static_cast<Method>(factors.integer("method"));
    const Index size = n_energy * n_xi, modal = method >= Method::kDiagonalised ? size : 0;
    const Real* eigenvalues = factors.array<Real>("eigenvalues", 2 * modal);
    return Resolvent(
        {method, n_energy, n_xi, scattering.array<Real>("pitch", size * n_xi),
         scattering.array<Real>("speed", n_energy * n_energy),
         scattering.array<Real>("diffusion", size),
         factors.array<Real>("inverse", size * (method == Method::kBlocks ? n_xi : size)),
         factors.array<Real>("x", modal * modal), factors.array<Real>("y", modal * modal),
         eigenvalues, eigenvalues + modal});
}

class Kernels {
  public:
    Kernels(nb::handle tables, int threads)
        : tables_(tables),
          block_(read_block(tables_)),
          pool_(threads),
          stage_(block_, pool_, read_stencil(tables_, block_),
                 tables_.array<ModeCoefficients>("mode_table", block_.modes()),
                 nb::cast<bool>(tables.attr("nonlinear"))),
          reductions_(block_, pool_) {}

    double stage(Array<Real> out, const WeightedStates& terms, Real weight, Array<Real> h,
                 ComplexArray fields) {
        require(out.data() != h.data(),
                "a stage cannot overwrite the state that it differentiates");
        const std::vector<Term> views = term_views(terms);
        const StageArguments arguments{state(out), views, weight, state(h), field_view(fields)};
        const nb::gil_scoped_release unlocked;
        return stage_.run(arguments);
    }

    void moments(ComplexArray out, Array<Real> h) {
        Scalar* const sums = view<Scalar>(out, field_size(block_.planes), "moments");
        const Cell* const cells = state(h);
        const nb::gil_scoped_release unlocked;
        reductions_.moments(sums, cells);
    }

    void project(ComplexArray out, Array<Real> h, ComplexArray fields, Array<Real> weights,
                 Array<Index> bessel, Array<Real> taps, Index first_plane, Index planes) {
        const auto count = static_cast<Index>(bessel.size());
        require(count <= kMaxProjections, "too many projections");
        require(taps.size() % 2 == 1, "the taps have no centre");
        require(first_plane >= 0 && first_plane + planes <= block_.planes, "no such planes");
        const Projections projections{count,
                                      view<Vec>(weights, 2 * count * block_.groups, "weights"),
                                      bessel.data(),
                                      {taps.data(), taps.size()}};
        Scalar* const sums =
            view<Scalar>(out, count * block_.n_species * planes * block_.modes(), "projections");
        const Cell* const cells = state(h);
        const Scalar* const values = field_view(fields);
        const nb::gil_scoped_release unlocked;
        reductions_.project(sums, cells, values, projections, first_plane, planes);
    }

    Real norm(const WeightedStates& terms) {
        const std::vector<Term> views = term_views(terms);
        const nb::gil_scoped_release unlocked;
        return reductions_.norm(views);
    }

    void set_propagator(Index plane, nb::handle propagator) {
        require(plane >= 0 && plane < block_.planes, "no such plane");
        const nb::object plane_operator = propagator.attr("operator");
        Attributes grid(plane_operator.attr("model").attr("velocity"));
        Attributes terms(plane_operator), factors(propagator);
        const auto n_energy = grid.length("speed");
        const auto n_xi = grid.length("pitch");
        require(block_.groups == block_.n_species * divide_up(n_energy * n_xi / 2, kLanes),
                "collisions need a block with all velocities");
        const Real* const pitch = grid.array<Real>("pitch", n_xi);
        const Real* const pitch_weight = grid.array<Real>("pitch_weight", n_xi);
        if (!collisions_) {
            collisions_.emplace(block_, pool_, n_energy, std::span(pitch, n_xi),
                                std::span(pitch_weight, n_xi));
        }

        std::vector<Resolvent> resolvents;
        for (Index a = 0; a < block_.n_species; ++a) {
            resolvents.push_back(read_resolvent(propagator.attr("resolvents")[a], n_energy, n_xi));
        }
        const auto rank = terms.length("shape");
        require(rank <= Collisions::max_rank(block_), "too many amplitudes");
        const Index profiles = rank * block_.n_species * n_energy, modes = block_.modes();
        const LowRankData data{rank,
                               terms.integer("n_restoring"),
                               terms.array<Index, Index>("shape", rank),
                               terms.array<Real>("column", profiles),
                               terms.array<Real>("row", profiles),
                               factors.array<Real>("closure", modes * rank * rank),
                               terms.array<Real>("s", modes),
                               terms.array<bool, bool>("active", modes)};
        const nb::gil_scoped_release unlocked;
        collisions_->set_plane(plane, std::move(resolvents), data);
    }

    void collide(Array<Real> h, ComplexArray fields) {
        Cell* const cells = state(h);
        const Scalar* const values = field_view(fields);
        const nb::gil_scoped_release unlocked;
        if (collisions_) collisions_->step(cells, values);
    }

  private:
    Cell* state(const Array<Real>& array) const {
        return view<Cell>(array, block_.stored_planes * block_.plane_stride, "state");
    }

    Index field_size(Index planes) const {
        return (block_.n_field + block_.n_species) * planes * block_.modes();
    }

    const Scalar* field_view(const ComplexArray& array) const {
        return view<Scalar>(array, field_size(block_.stored_planes), "fields");
    }

    std::vector<Term> term_views(const WeightedStates& terms) const {
        std::vector<Term> views;
        for (const auto& [weight, array] : terms) views.push_back({weight, state(array)});
        return views;
    }

    Attributes tables_;
    Block block_;
    ThreadPool pool_;
    Stage stage_;
    Reductions reductions_;
    std::optional<Collisions> collisions_;
};

void define_module(nb::module_& module) {
    // An array that is written must never be a converted copy.
    const auto out = nb::arg("out").noconvert(), h = nb::arg("state").noconvert();
    const auto fields = nb::arg("fields"), terms = nb::arg("terms");
    module.attr("LANES") = kLanes;
    nb::class_<Kernels>(module, "Kernels")
        .def(nb::init<nb::handle, int>(), nb::arg("tables"), nb::arg("threads"))
        .def("stage", &Kernels::stage, out, terms, nb::arg("weight"), h, fields)
        .def("moments", &Kernels::moments, out, h)
        .def("project", &Kernels::project, out, h, fields, nb::arg("weights"), nb::arg("bessel"),
             nb::arg("taps"), nb::arg("first_plane"), nb::arg("planes"))
        .def("norm", &Kernels::norm, terms)
        .def("set_propagator", &Kernels::set_propagator, nb::arg("plane"), nb::arg("propagator"))
        .def("collide", &Kernels::collide, h, fields);
}

}  // namespace gyroweave::inline GYROWEAVE_ISA

// One more expansion, because NB_MODULE pastes its argument.
#define GYROWEAVE_DEFINE(name) \
    NB_MODULE(name, module) { gyroweave::define_module(module); }
GYROWEAVE_DEFINE(GYROWEAVE_MODULE)
