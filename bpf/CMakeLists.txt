find_program(BPF_CLANG NAMES clang-19 clang-20 clang-18 clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)
pkg_check_modules(mnl REQUIRED IMPORTED_TARGET libmnl)

file(GLOB program_headers CONFIGURE_DEPENDS program/*.h)
set(program ${CMAKE_CURRENT_SOURCE_DIR}/program/tracker.bpf.c)
set(skeleton ${CMAKE_CURRENT_BINARY_DIR}/tracker.skel.h)
set(program_flags -target bpf -mcpu=v3 -std=gnu11 -O2 -g -Wall $<$<BOOL:${XSYNC_WERROR}>:-Werror>
  -I${PROJECT_SOURCE_DIR} -I/usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
add_custom_command(OUTPUT ${skeleton}
  COMMAND ${BPF_CLANG} ${program_flags} -c ${program} -o tracker.full.o
  COMMAND ${BPFTOOL} gen object tracker.bpf.o tracker.full.o
  COMMAND ${BPFTOOL} gen skeleton tracker.bpf.o name tracker_bpf > ${skeleton}
  DEPENDS ${program} ${program_headers} shared.h
  COMMAND_EXPAND_LISTS VERBATIM)

add_library(xsync_tracker STATIC call_table.cc config.cc holds.cc netfilter.cc packet_queue.cc programs.cc tracker.cc
  ${skeleton})
target_include_directories(xsync_tracker SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(xsync_tracker PUBLIC xsync_base PRIVATE PkgConfig::libbpf PkgConfig::mnl Threads::Threads)
