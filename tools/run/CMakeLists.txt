add_library(xsync_run STATIC monitor.cc mounts.cc plumbing.cc relay.cc run_command.cc stream.cc terminal.cc)
target_link_libraries(xsync_run PRIVATE xsync_base xsync_enrol)
target_link_libraries(xsync_commands PRIVATE xsync_run)
