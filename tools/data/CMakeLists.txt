pkg_check_modules(libarchive REQUIRED IMPORTED_TARGET libarchive)

add_library(xsync_transfer STATIC acl.cc directory_sink.cc directory_source.cc progress.cc store_sink.cc store_source.cc
  tar_sink.cc tar_source.cc)
target_link_libraries(xsync_transfer PUBLIC xsync_fs PRIVATE PkgConfig::libarchive)

target_sources(xsync_commands PRIVATE commands.cc)
target_link_libraries(xsync_commands PRIVATE xsync_transfer)
