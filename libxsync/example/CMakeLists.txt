# Also builds alone, against an installed libxsync.
if(NOT PROJECT_NAME)
  cmake_minimum_required(VERSION 3.16)
  project(xsync_example C)
  find_package(xsync REQUIRED)
endif()

add_executable(xsync-append-example append.c)
target_link_libraries(xsync-append-example PRIVATE xsync::xsync)
