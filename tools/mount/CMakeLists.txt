target_sources(xsync_commands PRIVATE administer.cc doctor.cc link.cc mount.cc status.cc trace.cc)
target_link_libraries(xsync_commands PUBLIC xsync_supervisor)
