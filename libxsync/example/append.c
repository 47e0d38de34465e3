/* Appends lines to a file on an xsync mount, and goes on appending while the first ones are committed.
 *
 * usage: xsync-append-example FILE
 */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <xsync.h>

static int must(int result, const char* what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s FILE\n", argv[0]);
    return 2;
  }
  const int fd = must(open(argv[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), argv[1]);
  must(dprintf(fd, "first\n"), "write");

  xsync_txn first = 0;
  must(xsync_dependency(fd, &first), "xsync_dependency");
  struct pollfd durable = {.fd = must(xsync_wait_start(fd, first), "xsync_wait_start"), .events = POLLIN};
  int lines = 0;
  while (must(poll(&durable, 1, 0), "poll") == 0) must(dprintf(fd, "line %d\n", ++lines), "write");
  must(xsync_wait_finish(durable.fd), "xsync_wait_finish");

  struct xsync_stats stats;
  must(xsync_barrier(fd), "xsync_barrier");
  must(xsync_get_stats(fd, &stats), "xsync_get_stats");
  printf("%d more lines while the first was committed; transaction %" PRIu64 " is durable\n", lines, stats.durable);
  return 0;
}
