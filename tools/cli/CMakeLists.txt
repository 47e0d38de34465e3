find_package(CLI11 REQUIRED)
target_sources(xsync_commands PRIVATE command.cc main.cc)
target_link_libraries(xsync_commands PRIVATE CLI11::CLI11)
# Parsing a command line is not worth the optimiser's time, which CLI11 takes a lot of.
set_source_files_properties(command.cc TARGET_DIRECTORY xsync_commands PROPERTIES
  COMPILE_OPTIONS "-O0;-g1" COMPILE_DEFINITIONS XSYNC_VERSION="${PROJECT_VERSION}" SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(xsync ${PROJECT_SOURCE_DIR}/fsd/base/no_faults.cc)
target_link_libraries(xsync PRIVATE xsync_commands)
install(TARGETS xsync)

if(XSYNC_TESTS)
  # The same program, with faults that a test can plant. It is never installed.
  add_executable(xsync-faulty)
  target_link_libraries(xsync-faulty PRIVATE xsync_commands xsync_planted_faults)
endif()
