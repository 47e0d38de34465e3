add_library(xsync_disk STATIC checksum.cc real_disk.cc sqlite_vfs.cc)
target_link_libraries(xsync_disk PUBLIC xsync_base PkgConfig::sqlite3 PRIVATE PkgConfig::xxhash)

add_library(xsync_sim_disk STATIC EXCLUDE_FROM_ALL sim_disk.cc)
target_link_libraries(xsync_sim_disk PUBLIC xsync_disk)
