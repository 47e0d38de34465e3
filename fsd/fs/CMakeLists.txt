add_library(xsync_fs STATIC attributes.cc blocks.cc data.cc engine.cc file_system.cc names.cc xattrs.cc)
target_link_libraries(xsync_fs PUBLIC xsync_txn)
