find_program(BPF_CLANG NAMES clang-19 clang-20 clang-18 clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)
pkg_check_modules(mnl REQUIRED IMPORTED_TARGET libmnl)

file(GLOB program_headers CONFIGURE_DEPENDS program/*.h)
set(program_flags -target bpf -mcpu=v3 -std=gnu11 -O2 -g -Wall $<$<BOOL:${XSYNC_WERROR}>:-Werror>
  -I${PROJECT_SOURCE_DIR} -I${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
foreach(name gate compat reentry restarts)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/program/${name}.bpf.c)
  add_custom_command(OUTPUT ${name}.skel.h
    COMMAND ${BPF_CLANG} ${program_flags} -c ${source} -o ${name}.full.o
    COMMAND ${BPFTOOL} gen object ${name}.bpf.o ${name}.full.o
    COMMAND ${BPFTOOL} gen skeleton ${name}.bpf.o name ${name}_bpf > ${name}.skel.h
    DEPENDS ${source} ${program_headers} shared.h
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND skeletons ${name}.skel.h)
endforeach()

# What a process needs to put itself under a warden. It goes into the PAM module, so it has no libbpf.
add_library(xsync_enrol STATIC call_table.cc compat/enrol.cc compat/filter.cc compat/link.cc)
set_target_properties(xsync_enrol PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(xsync_enrol PUBLIC xsync_base)

add_library(xsync_tracker STATIC config.cc holds.cc netfilter.cc packet_queue.cc programs.cc reentry.cc releaser.cc
  tracker.cc compat/desk.cc compat/judge.cc compat/rewind.cc compat/warden.cc ${skeletons})
target_include_directories(xsync_tracker SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(xsync_tracker PUBLIC xsync_enrol PRIVATE PkgConfig::libbpf PkgConfig::mnl Threads::Threads)
