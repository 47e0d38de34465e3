// Real-time scheduling for the few threads that stand between a waiting program and the disk.
#pragma once

namespace xsync {

// While the calling thread is urgent, it gets a processor as soon as it wakes. Niceness cannot give that: on a busy
// machine a woken thread still queues, and between sessions or cgroups niceness counts for nothing.
//
// Only a thread whose niceness is negative becomes urgent, so that an administrator's own choice stands. The threads
// that it starts from then on are ordinary, at niceness 0. A call that changes nothing is free.
void set_urgent(bool urgent);

}  // namespace xsync
