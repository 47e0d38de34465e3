add_library(xsync_tracker STATIC tracker.cc)
target_link_libraries(xsync_tracker PUBLIC xsync_base PRIVATE PkgConfig::libbpf)
