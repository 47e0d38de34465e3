xsync_unit_test(fs_test SOURCES operations_test.cc LIBRARIES xsync_fs xsync_sim_disk)
xsync_unit_test(crash_test SOURCES crash_test.cc model.cc LIBRARIES xsync_fs xsync_sim_disk)
