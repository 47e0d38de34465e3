// What the BPF programs and their loader both see.
#pragma once

#include <linux/types.h>

// What a system call does, as far as the promise goes. `a` to `d` are the argument positions in its row.
enum call_kind {
  CALL_UNKNOWN,    // has no row: waits, and may have seen anything
  CALL_INVISIBLE,  // tells nothing and learns nothing
  CALL_OUTPUT,     // waits, and may have seen anything
  CALL_BARRIER,    // waits for the newest transaction; b is a path, if it has one
  CALL_OBSERVE,    // learns about other processes
  CALL_POLL,       // the same, unless it returns 0
  CALL_ANNOUNCE,   // changes an object that forked processes share
  CALL_SELF,       // invisible if a is 0, which means the caller, and b, if any, is c; else output
  CALL_SURVEY,     // learns about the whole file system
  // From here to CALL_LOCK, argument a is the descriptor that the call is about.
  CALL_READ,      // receives from descriptor a
  CALL_INSPECT,   // learns about descriptor a
  CALL_WRITE,     // sends to descriptor a
  CALL_SENDTO,    // the same, with an address b
  CALL_SENDMSG,   // the same, with messages b, c of them
  CALL_ALTER,     // changes the file behind descriptor a
  CALL_SPLICE,    // moves data from descriptor a to descriptor b
  CALL_VMSPLICE,  // moves data between memory and descriptor a, in either direction
  CALL_LOCK,      // locks descriptor a
  CALL_FCNTL,
  CALL_IOCTL,
  CALL_LOOKUP,    // looks at path b, from directory a
  CALL_WATCH,     // the same, and asks to hear of changes
  CALL_OPEN,      // opens path b, from directory a, with flags c
  CALL_OPEN_HOW,  // the same, with a pointer to the flags
  CALL_CHANGE,    // changes path b from directory a, and path d from directory c
  CALL_SYMLINK,   // the same, making a symlink
  CALL_EXEC,      // runs path b, from directory a
  CALL_FORK,
  CALL_CLOSE,        // closes descriptor a
  CALL_CLOSE_RANGE,  // closes descriptors a to b
  CALL_EXIT_THREAD,
  CALL_EXIT,
  CALL_SIGNAL,     // sends signal b to process or thread a
  CALL_UNMASK,     // may let a pending signal in
  CALL_MAKE,       // returns the descriptor of a new object
  CALL_MAKE_PAIR,  // stores two of them at a
  CALL_ADOPT,      // waits, and returns a descriptor of an object that may be another's
  CALL_CONNECT,
  CALL_BIND,
  CALL_MAP,  // maps descriptor a, with flags b, or else a System V segment
  CALL_UNMAP,
  CALL_IPC_GET,      // System V object of family d: key a, flags b
  CALL_IPC_SEND,     // sends to, or changes, object a of family d
  CALL_IPC_RECEIVE,  // receives from object a of family d
  CALL_IPC_CONTROL,  // command b on object a of family d
  CALL_RING_SETUP,
  CALL_RING_ENTER,
  CALL_AIO_SUBMIT,
  CALL_PRCTL,
  // No row has these: they are what some commands of the calls above come to.
  CALL_RENAME_SELF,
  CALL_CONTROL,  // an ioctl that may change what descriptor a leads to
};

enum { NO_ARGUMENT = 7, CALL_ROWS = 512 };
enum ipc_family { IPC_MESSAGES = 1, IPC_SEMAPHORES, IPC_MEMORY };
// In column d: of fsync and fdatasync, and of sync and syncfs.
enum { SYNCS_FILE = 1, SYNCS_ALL };

struct call_row {
  __u8 kind, a, b, c, d;
};

// What a descriptor or a call leads to.
enum target {
  TARGET_NONE,
  TARGET_MOUNT,
  TARGET_SCRATCH,  // the private /tmp of `xsync run`
  TARGET_MEMORY,   // shared memory that a member made
  TARGET_SINK,     // /dev/null and its kin
  TARGET_EVENTS,   // epoll, timerfd, signalfd, pidfd
  TARGET_WATCH,    // inotify, fanotify
  TARGET_PROC,
  TARGET_RING,
  TARGET_STACKED,  // on a file system that has a layer on the mount
  TARGET_FILE,     // on another file system
  TARGET_DEVICE,
  TARGET_SOCKET,  // of a kind that is never a carrier
  TARGET_PROCESS,
  TARGET_SHARED_MEMORY,  // the process shares memory with the outside
  // From here on, a channel: an object that can be a carrier.
  TARGET_PIPE,
  TARGET_UNIX,
  TARGET_TCP,
  TARGET_UDP,
  TARGET_TERMINAL,
  TARGET_EVENTFD,
  TARGET_IPC,
  TARGET_COUNT,
};

// The ways in which a dependency reaches a process. Those below TARGET_COUNT are receptions from that target.
enum route {
  ROUTE_CHANGE = TARGET_COUNT,  // its own change
  ROUTE_NAME,
  ROUTE_FORK,
  ROUTE_THREAD,
  ROUTE_SIGNAL,
  ROUTE_AMBIENT,
  ROUTE_LATE_WRITE,  // the wait that stands in for a dependency
  ROUTE_UNKNOWN,
  ROUTE_HOLD,  // the last step of all: from a verdict to the wait
};

enum membership { MEMBERS_ON_TOUCH, MEMBERS_USER, MEMBERS_ALL };

enum {
  NAME_BYTES = 16,
  EXEMPT_NAMES = 64,
  PREFIX_BYTES = 256,
  PREFIX_DEPTH = 32,
  STAMP_BITS = 40,
  INODE_STAMPS = 1 << 16,
  BUSY_COUNTERS = 1 << 16,
  TICKETS = 1 << 12,
  MOST_MEMBERS = 1 << 15,
  MEMBERS_WHEN_CROWDED = MOST_MEMBERS - 2048,  // leaves room for forks that are already past the hook
  HOLDS = 1 << 14,
  THREADS = 1 << 15,
  WATCH_SLOTS = 1 << 14,
  WATCHERS_A_SLOT = 7,
  UNCACHED_SLOTS = 1 << 12,
  WRITE_CHOICES = 1 << 8,
  DETAIL_BYTES = 96,
  TOP_INODE = 1,
};

// Fixed when the programs load.
struct tracker_config {
  __u64 exempt[EXEMPT_NAMES][2];  // process names, padded with zeros
  __u64 cut_routes;               // read only by the programs of the tests' controls
  __u32 exempt_count;
  __u32 members;
  __u32 member_uid;
  __u32 shared_precision;
  __u32 prefix_bytes;
  __u32 prefix_depth;
  __u16 prefix_tail[PREFIX_DEPTH];  // where the last i + 1 components of the prefix start
  char prefix[PREFIX_BYTES];        // the mount point
  struct call_row calls[CALL_ROWS];
};

// A FUSE request's ticket is its number and these bits. Without a ticket, the answer is late.
enum ticket_bits {
  TICKET_READ = 1,      // the caller will take the dependency of what it learns
  TICKET_CHANGE = 2,    // the caller will take the newest transaction
  TICKET_LEAVE = 4,     // the call changes no path, so a symlink may lead it off the mount
  TICKET_WAITS = 8,     // but the caller will wait for this change before its call returns
  TICKET_EXPOSED = 16,  // on its own: the caller is a member that shares memory with the outside
  TICKET_BITS = 5,
};

struct ticket {
  __u64 word;
  __u64 dependency;
  __u64 late_end;  // the offset at which a late write will end, or 0
  __u64 was_used;  // compat: set by the daemon
};

// Reasons for which a call in progress raises a busy counter.
enum busy_reason { BUSY_FORWARDING = 1, BUSY_FILLING, BUSY_CLOSING, BUSY_EXITING, BUSY_READING };

// Counter 0 is for whatever hides its output from the tracker altogether. While it is raised, every answer is late.
enum { BUSY_OPAQUE = 0 };

struct packet_state {
  __u64 network;   // the network namespace that has the rule, or 0 with no queue
  __u64 newest;    // no socket's stamp is higher
  __u64 closed;    // the highest stamp of a socket that was closed
  __u64 queued;    // packets sent to the queue
  __u64 released;  // packets that have left it
  __u64 last_id;   // the last packet that the daemon heard of, for its successor
};

struct socket_slot {
  __u64 owner;
  __u64 stamp;
  __u64 last_queued;  // the count of queued packets, at this socket's last
};

// See watchers.h. No inode has these three numbers.
#define ANY_INODE (~0ULL)
#define WHOLE_MOUNT (1ULL << 62U)
#define RAW_SOCKETS (WHOLE_MOUNT + WATCH_SLOTS / 2)
struct watch_slot {
  __u64 places[WATCHERS_A_SLOT];
  __u64 overflowed;  // the inode of a watcher that found no place, which stays watched until the next mount
};

// The daemon's question about an inode whose slot is not empty.
struct watch_query {
  __u64 ino;
  __u32 only_marks;
};

// See uncached.h.
struct uncached_inode {
  __u64 ino;
  __u64 expired_ino;  // set by the daemon: the same, while the kernel has no valid attributes for it
  union {
    __u64 mount;         // of an entrance
    __u64 needed_until;  // of a locked file: a transaction
  };
};

// See late_writes.h. A file that is not written for this long is measured afresh.
#define WRITER_IDLE_NS 1000000000ULL
struct write_choice {
  __u64 key;
  __u64 late_since_ns;  // 0 while writes are early
  __u64 last_write_ns;
  __u64 last_resumed_ns;  // when a writer went on after its wait
  __u64 measuring_since_ns;
  __u64 retry_ns;
  __u32 pause_ns;
  __u32 writes, held_before, waits, passes;  // in this measurement
  __u32 recent_writes, recent_syncs;         // over several
  __u32 pid, uid;
  char program[NAME_BYTES];
  char file[DETAIL_BYTES / 2];
};

// In the upper half of `memory_epoch`, it counts the files mapped for writing that an outsider has opened.
#define FILE_EPOCH (1ULL << 32U)

// Mapped by every xsync process of the mount.
struct tracker_state {
  __u64 newest;
  __u64 durable;
  __u64 newest_early;  // the newest transaction with a change that may be acted on before its commit
  __u64 mount_device;  // in the kernel's encoding; 0 until the tracker is attached
  __u64 superblock;
  __u64 pid_namespace;
  __u64 early_answers_stopped;
  __u64 abandoned;
  __u64 ambient;
  __u64 member_count;
  __u64 memory_epoch;  // rises when shared memory goes to the outside
  __u64 keeper_pid;
  __u64 gate_address;
  __u64 gate_device;
  __u64 holds;
  __u64 hold_total_ns;
  __u64 hold_max_ns;
  __u64 enrolling;       // compat: the id of a thread that is about to become a member, above its member_flags
  __u64 request_thread;  // the address of the daemon's, while it lives
  __u64 late_writes;
  __u64 uncached_epoch;         // rises when the daemon has an uncached inode to expire
  __u64 has_unlisted_entrance;  // so that no inode is cached while its last change is undurable
  __u64 exposed_mappers;        // compat: the members with MEMBER_COPIES_OUT
  __u64 dumped;                 // the highest dependency of a member that has dumped core
  __u64 requests_sent;          // for the daemon to watch while it polls
  __u64 unused_to_next_cache_line[7];
  __u64 awaiting_answer;  // the address of the thread that last sent a request, or in compat mode may do so
  __u64 polling_core;     // one more than the request thread's; 0 while it sleeps
  __u64 unused_to_third_cache_line[6];
  __u64 early_answers;
  __u64 late_answers;
  __u64 sync_word;      // see SyncWords in bpf/interface/tracker.h
  __u64 mapped_stores;  // the same
  struct packet_state packets;
  __u32 busy[BUSY_COUNTERS];
  struct ticket tickets[TICKETS];
  __u64 inode_stamps[INODE_STAMPS];
  __u64 mapped_by_members[INODE_STAMPS / 64];  // compat: a bit for each slot, never cleared
  __u64 read_unseen[INODE_STAMPS / 64];  // the same, for the inodes whose readers may act before their call returns
  __u32 unticketed[TICKETS];             // the ids of threads that have asked about an uncached inode with no ticket
  struct watch_slot watchers[WATCH_SLOTS];
  struct uncached_inode uncached[UNCACHED_SLOTS];
  struct write_choice write_choices[WRITE_CHOICES];
};

enum member_flags {
  MEMBER_UNSCANNED = 1,           // its mappings are not known yet
  MEMBER_MAPS = 2,                // maps the mount's files, and so learns things with no call
  MEMBER_RING = 4,                // the same, through io_uring or AIO
  MEMBER_EXPOSED = 8,             // shares writable memory with the outside, and so may never keep a dependency
  MEMBER_WATCHES = 16,            // hears of changes through inotify or fanotify
  MEMBER_OPAQUE = 32,             // has raised BUSY_OPAQUE until it ends
  MEMBER_NOTIFIES = 64,           // its ring may tell an eventfd of each completion
  MEMBER_BORROWED = 128,          // a vfork child in the memory of a process that is not a member
  MEMBER_SHARES = 256,            // maps members' memory that could yet be given away
  MEMBER_EXEMPT = 512,            // compat: it still stops in seccomp, but takes no new dependency
  MEMBER_STORES = 1 << 10,        // maps a file of the mount for writing
  MEMBER_MAPS_OUTSIDE = 1 << 11,  // is known to be exposed, and not just assumed to be until its mappings are listed
  MEMBER_MAPPINGS_EXPOSED = 1 << 12,  // all else that it maps has been handed to the outside too
  MEMBER_COPIES_OUT = 1 << 13,        // compat: is exposed and maps the mount's files, and has raised `exposed_mappers`
  MEMBER_LENDS = 1 << 14,  // has lent its own pages to a pipe that the outside reads, and so is exposed for good
};

// A member: one address space, with all of its threads.
struct member {
  __u64 dependency;
  __u64 memory_epoch;  // when its mappings were scanned
  __u32 flags;
  __u32 pid;
  __u32 group;  // see groups.h; 0 if it shares no memory
  __u32 unused;
};

// What a hold's `detail` has.
enum detail_kind {
  DETAIL_NONE,
  DETAIL_PATH,     // as the program gave it
  DETAIL_NAMES,    // in its two halves, the names of a directory and of a file in it
  DETAIL_ADDRESS,  // a struct sockaddr
};

// A wait at the gate.
struct hold {
  __u64 txn;
  __u64 start_ns;
  __u64 wait_ns;
  __u32 pid;
  __s32 call;  // -1 for a 32-bit call
  __u32 target;
  __u32 doomed;  // set by the loader once the process can no longer output anything
  __u32 uid;
  __u16 is_queued;  // the call went on, and only its packets wait
  __u16 detail_kind;
  char program[NAME_BYTES];
  char detail[DETAIL_BYTES];
};

// What the `introduce` program reports about its caller.
struct introduction {
  __u64 task;
  __u64 pid;
  __u64 pid_namespace;
  __u64 network_namespace;
};

// Compat mode: a piece of a stopped thread's memory, which the warden has copied.
enum { WINDOWS = 32, WINDOW_BYTES = 512, ENROL_ATTEMPTS = 1000 };
struct window {
  __u64 address;
  __u64 bytes;
  char contents[WINDOW_BYTES];
};

// A call that waits in seccomp, as the warden puts it to the policy.
struct stopped_call {
  __u64 arguments[6];
  __u64 windows;       // their address in the warden
  __u64 txn;           // out: to wait for, or 0
  __u64 durable;       // out, from the release program, which also puts the newest transaction in `txn`
  __u64 missed;        // out: the address of the next window to fetch
  __u32 window_count;  // above WINDOWS if the warden has no room for more
  __u32 thread_id;
  __u32 number;
  __u32 is_32_bit;
  __u32 enrols;  // the attempt, from 1, if this is the first call of the warden's first process
  __u32 space_flags;
};

enum case_outcome { CASE_JUDGED, CASE_NEEDS_MEMORY, CASE_BUSY };

// Whom a warden stands in for, while the policy runs.
struct proxy {
  __u64 warden, subject, windows, window_count, missed;
};

// A call that a signal broke off before it began. The entry with stack 0 says that the thread has had one.
struct broken_call_key {
  __u64 stack;
  __u64 thread_id;
};

struct broken_call {
  __u64 next_instruction;
  __u64 number;
};

// The trial of reentry.cc. Each of its two threads makes a call with the cookie and its role as arguments.
enum trial_role { TRIAL_RESIDENT, TRIAL_VISITOR };
struct reentry_trial {
  __u64 cookie;
  __u64 slow_page;  // whose reader sleeps until the visitor has called
  __u32 processor;  // the resident's
  __u32 fork_is_unpinned;
  __u32 is_unpinned;  // the kernel tied the thread to its processor neither there nor in the resident's call
  __u32 is_inside;    // the resident is in the hook
  __u32 saw_visitor;  // the hook has run for the visitor
  __u32 shares_processor;
  __u32 may_leave;
};

// What stands in a ticket for the request's number, in compat mode.
static inline __u64 thread_key(__u32 thread_id) { return (__u64)thread_id << 1U; }

// The seed is spread first. Addresses and inode numbers both come in runs, so many pairs have the same sum or XOR.
static inline __u64 mix(__u64 seed, __u64 value) {
  const __u64 mixed = (seed * 0xd6e8feb86659fd93ULL + value) * 0x9e3779b97f4a7c15ULL;
  return (mixed ^ (mixed >> 29U)) * 0xbf58476d1ce4e5b9ULL + 1;
}

// Inode numbers are sequential, so their low bits collide least.
static inline __u32 inode_slot(__u64 ino) { return ino & (INODE_STAMPS - 1U); }
static inline __u32 watch_index(__u64 ino) { return ino & (WATCH_SLOTS - 1U); }
static inline __u32 uncached_index(__u64 ino) { return ino & (UNCACHED_SLOTS - 1U); }
static inline __u32 ticket_slot(__u64 unique) { return (unique >> 1U) & (TICKETS - 1U); }
static inline __u32 busy_slot(enum busy_reason reason, __u64 key) {
  const __u32 slot = (mix(reason, key) >> 40U) & (BUSY_COUNTERS - 1U);
  return slot == BUSY_OPAQUE ? 1 : slot;
}

// Compat mode cannot list a process's mappings. So while a member that maps the mount's files also shares memory with
// the outside, every file that a member has ever mapped counts as watched.
static inline int is_mapped_by_exposed(const volatile struct tracker_state* shared, __u64 ino) {
  return shared->exposed_mappers != 0 && (shared->mapped_by_members[inode_slot(ino) / 64] >> (ino % 64) & 1U) != 0;
}
