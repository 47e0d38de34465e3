xsync_unit_test(fs_test SOURCES operations_test.cc LIBRARIES xsync_fs xsync_sim_disk)
