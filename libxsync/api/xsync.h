/* libxsync: asks an xsync mount what is durable, and waits for it.
 *
 * No program needs this to be safe. It is for those that must know for themselves: a benchmark, or a server that would
 * rather queue a reply than have its thread held.
 *
 * `fd` is any open file or directory of the mount, but not one opened with O_PATH. Every function is thread-safe, and
 * on failure returns -1 and sets errno:
 *
 *   ENOTTY  `fd` is not on an xsync mount
 *   EIO     the commit failed, so the changes may not be durable
 *   EINVAL  the transaction has not begun
 */
#ifndef XSYNC_H
#define XSYNC_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A transaction of one mount. They commit in order, so a number stands for all before it too. 0 is always durable. */
typedef uint64_t xsync_txn;

#define XSYNC_STATS_TRACKED 1u     /* the tracker is on; without it each change waits for its commit */
#define XSYNC_STATS_DISK_FAILED 2u /* the disk is refusing commits */

/* The counters start from 0 when the daemon does. */
struct xsync_stats {
  uint64_t flags;
  xsync_txn newest; /* the newest transaction that holds a change */
  xsync_txn durable;
  uint64_t commits;
  uint64_t commits_for_output;  /* forced by output that was held */
  uint64_t commits_for_answers; /* forced by a call that waited, xsync_barrier() and xsync_wait() included */
  uint64_t commit_total_ns;
  uint64_t commit_max_ns;
  uint64_t flushes; /* of the disk, by commits and checkpoints */
  uint64_t journal_written_bytes;
  uint64_t reserved[22]; /* zero */
};

/* Waits until every change made so far, by any process, is on stable storage. */
int xsync_barrier(int fd);

/* Gives the transaction that this process's output would wait for now, or 0 if there is none. */
int xsync_dependency(int fd, xsync_txn* txn);

/* Has `txn` committed, and waits until it is on stable storage. */
int xsync_wait(int fd, xsync_txn txn);

/* As xsync_wait(), but returns at once with a new close-on-exec descriptor, which becomes readable when the wait is
 * over. Pass it to xsync_wait_finish(), or close it to lose interest. */
int xsync_wait_start(int fd, xsync_txn txn);

/* Returns the outcome of xsync_wait_start(), waiting for it if need be, and closes `wait_fd`. */
int xsync_wait_finish(int wait_fd);

int xsync_get_stats(int fd, struct xsync_stats* stats);

#ifdef __cplusplus
}
#endif

#endif
