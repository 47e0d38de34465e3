xsync_unit_test(supervisor_test
  SOURCES home_compare_test.cc supervisor_test.cc ${PROJECT_SOURCE_DIR}/tools/home/compare.cc
  LIBRARIES xsync_supervisor)
