xsync_library(xsync_base acl.cc check.cc failure.cc fd.cc helper_program.cc mount_table.cc parse.cc text.cc urgency.cc)
target_link_libraries(xsync_base PUBLIC fmt::fmt Threads::Threads PRIVATE PkgConfig::mount)
set_target_properties(xsync_base PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Every program that is not a test links this: see faults.h.
add_library(xsync_no_faults OBJECT no_faults.cc)
set_target_properties(xsync_no_faults PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(xsync_no_faults PRIVATE xsync_base)
