# The subcommands of `xsync`. Each folder adds its sources and libraries to this target.
add_library(xsync_commands STATIC)
target_link_libraries(xsync_commands PUBLIC xsync_base PkgConfig::jsoncpp)
xsync_add_subfolders()
