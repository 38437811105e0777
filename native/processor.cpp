// Tells which of the kernel modules this processor can run. Built for the baseline itself.
#include <nanobind/nanobind.h>

namespace nb = nanobind;

namespace {

nb::list instruction_sets() {
    nb::list names;
#if defined(__aarch64__)
    names.append("neon");
#else
    names.append("baseline");
#endif
#if defined(__x86_64__)
    // These also test that the operating system saves the wide registers.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        names.append("avx2");
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512vl")) {
            names.append("avx512");
        }
    }
#endif
    return names;
}

}  // namespace

NB_MODULE(_processor, module) { module.def("instruction_sets", &instruction_sets); }
