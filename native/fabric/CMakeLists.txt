# The timing loops of the fabric benchmarks. They need neither mpi.h nor an MPI library to build.
add_native_module(_loops fabric bindings.cpp schedule.cpp watchdog.cpp)
target_link_libraries(_loops PRIVATE Threads::Threads)
