add_library(xsync_emulated_disk STATIC file_server.cc loop_device.cc volatile_disk.cc)
target_link_libraries(xsync_emulated_disk PUBLIC xsync_base PRIVATE PkgConfig::fuse3)

target_sources(xsync_commands PRIVATE command.cc service.cc)
target_link_libraries(xsync_commands PRIVATE xsync_emulated_disk)
