add_library(xsync_control STATIC client.cc protocol.cc)
target_link_libraries(xsync_control PUBLIC xsync_base)
# The shared libxsync is made of these.
set_target_properties(xsync_control xsync_base PROPERTIES POSITION_INDEPENDENT_CODE ON)
