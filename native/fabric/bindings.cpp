#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>

#include "schedule.hpp"
#include "watchdog.hpp"

namespace nb = nanobind;
using namespace gyroweave::fabric;

NB_MODULE(_loops, module) {
    const nb::exception<MpiError> error(module, "MpiError");

    nb::enum_<Kind>(module, "Kind")
        .value("Send", Kind::send)
        .value("Recv", Kind::recv)
        .value("Isend", Kind::isend)
        .value("Irecv", Kind::irecv)
        .value("Waitall", Kind::waitall)
        .value("Barrier", Kind::barrier)
        .value("Allreduce", Kind::allreduce)
        .value("Alltoall", Kind::alltoall)
        .value("Allgather", Kind::allgather)
        .value("Bcast", Kind::bcast)
        .value("Put", Kind::put)
        .value("Get", Kind::get)
        .value("Accumulate", Kind::accumulate)
        .value("Win_fence", Kind::fence)
        .value("Win_flush_all", Kind::flush_all)
        .value("transpose", Kind::transpose);

    nb::class_<Call>(module, "Call")
        .def("__init__", [](Call* self, Kind kind) { new (self) Call{.kind = kind}; })
        .def_rw("function", &Call::function)
        .def_rw("scope", &Call::scope)
        .def_rw("datatype", &Call::datatype)
        .def_rw("operation", &Call::operation)
        .def_rw("source", &Call::source)
        .def_rw("target", &Call::target)
        .def_rw("count", &Call::count)
        .def_rw("peer", &Call::peer)
        .def_rw("tag", &Call::tag)
        .def_rw("repeat", &Call::repeat)
        .def_rw("displacement", &Call::displacement)
        .def_rw("stride", &Call::stride)
        .def_rw("rows", &Call::rows)
        .def_rw("columns", &Call::columns);

    using Seconds = nb::ndarray<double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
    nb::class_<Schedule>(module, "Schedule")
        .def(nb::init<std::size_t>())
        .def("add", &Schedule::add)
        .def("add_callback", &Schedule::add_callback)
        .def(
            "run",
            [](const Schedule& self, const Call& opening, std::size_t lead_in, Seconds seconds) {
                const nb::gil_scoped_release unlocked;
                self.run(opening, lead_in, {seconds.data(), seconds.size()});
            },
            nb::arg("opening"), nb::arg("lead_in"), nb::arg("seconds").noconvert());

    nb::class_<Watchdog>(module, "Watchdog")
        .def(nb::init<double, std::string>())
        .def("cancel", &Watchdog::cancel);
}
