add_executable(bench-floor floor.cc)
target_link_libraries(bench-floor PRIVATE PkgConfig::fuse3)

add_executable(bench-call-cost call_cost.cc)
