add_library(xsync_base STATIC check.cc failure.cc fd.cc helper_program.cc mount_table.cc parse.cc text.cc)
target_link_libraries(xsync_base PUBLIC fmt::fmt Threads::Threads)
set_target_properties(xsync_base PROPERTIES POSITION_INDEPENDENT_CODE ON)
