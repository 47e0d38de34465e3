// io_uring and AIO. Their results arrive with no call, so a process that uses them has always seen the newest
// transaction. What it submits is judged here.
#pragma once

#include <linux/aio_abi.h>

#include "bpf/program/memory.h"
#include "bpf/program/sending.h"

enum submission {
  SUBMISSION_INSIDE,
  SUBMISSION_OUTPUT,  // fixed by now, so one wait covers it
  SUBMISSION_OPAQUE,  // may send data that it reads later
};

enum { SUBMISSIONS_A_CALL = 1 << 16 };

// Whether the descriptor is a file of the mount, which is then stamped.
VERIFIED_APART truth is_file_inside(__u32 fd) {
  struct object object = {};
  describe(&object, fd);
  return object.target == TARGET_MOUNT && send_to(&object, newest());
}

VERIFIED_APART __u32 judge_entry(__u64 address) {
  struct io_uring_sqe* entry = (struct io_uring_sqe*)address;
  const __u8 flags = READ(entry, flags);
  const __u8 opcode = READ(entry, opcode);
  if (opcode == IORING_OP_SPLICE || opcode == IORING_OP_TEE) return SUBMISSION_OPAQUE;
  const bool is_file_io = opcode == IORING_OP_READ || opcode == IORING_OP_WRITE || opcode == IORING_OP_READV ||
                          opcode == IORING_OP_WRITEV || opcode == IORING_OP_READ_FIXED ||
                          opcode == IORING_OP_WRITE_FIXED || opcode == IORING_OP_FSYNC;
  if (flags & (IOSQE_IO_LINK | IOSQE_IO_HARDLINK | IOSQE_IO_DRAIN)) return SUBMISSION_OPAQUE;
  if (opcode == IORING_OP_NOP || opcode == IORING_OP_TIMEOUT) return SUBMISSION_INSIDE;
  return is_file_io && !(flags & IOSQE_FIXED_FILE) && is_file_inside(READ(entry, fd)) ? SUBMISSION_INSIDE
                                                                                      : SUBMISSION_OUTPUT;
}

// Whether a submission of this sort waits in the ring.
VERIFIED_APART truth ring_has(__u64 address, __u32 wanted) {
  enum { SETUP_SQE_MIXED = 1 << 19, SETUP_SQ_REWIND = 1 << 20 };
  struct io_ring_ctx* ring = (struct io_ring_ctx*)address;
  const __u32 flags = READ(ring, flags);
  if (flags & (IORING_SETUP_SQPOLL | SETUP_SQE_MIXED | SETUP_SQ_REWIND)) return true;
  const __u32 head = READ(ring, cached_sq_head);
  const __u32 waiting = READ(READ(ring, rings), sq.tail) - head;
  const __u32 mask = READ(ring, sq_entries) - 1;
  FOR_RANGE(i, 0, waiting <= mask ? waiting : mask + 1) {
    __u32* indirect = READ(ring, sq_array);
    const __u32 index = indirect ? LOAD(__u32, indirect + ((head + i) & mask)) & mask : (head + i) & mask;
    struct io_uring_sqe* entries = READ(ring, sq_sqes);
    if (judge_entry((__u64)ELEMENT(entries, flags & IORING_SETUP_SQE128 ? 2 * index : index)) == wanted) return true;
  }
  return false;
}

// Before io_uring_enter: the transaction to wait for.
VERIFIED_APART __u64 enter_ring(struct space* space NONNULL, const struct call* call NONNULL) {
  enum { ENTER_REGISTERED_RING = 1 << 4 };
  set_flags(space, SPACE_RING);
  if ((__u32)argument(call, 1) == 0) return 0;
  struct object object = {};
  if (!(argument(call, 3) & ENTER_REGISTERED_RING)) describe(&object, argument(call, 0));
  struct io_ring_ctx* ring = object.target == TARGET_RING ? READ(object.file, private_data) : 0;
  if (!ring || ring_has((__u64)ring, SUBMISSION_OPAQUE)) {
    become_opaque(space);
    return newest();
  }
  if (READ(ring, io_ev_fd)) set_flags(space, SPACE_NOTIFIES);
  return READ(ring, io_ev_fd) || ring_has((__u64)ring, SUBMISSION_OUTPUT) ? newest() : 0;
}

// Before io_submit, which does its reads and writes in order before it returns: the transaction to wait for.
VERIFIED_APART __u64 submit_aio(struct space* space NONNULL, struct thread* thread NONNULL,
                                const struct call* call NONNULL) {
  const __u64 count = argument(call, 1);
  set_flags(space, SPACE_RING);
  FOR_RANGE(i, 0, count < SUBMISSIONS_A_CALL ? count : SUBMISSIONS_A_CALL) {
    __u64 address;
    struct iocb request;
    if (!read_user(&address, sizeof address, argument(call, 2) + 8 * (__u64)i)) break;
    if (!read_user(&request, sizeof request, address)) break;
    if (request.aio_flags & IOCB_FLAG_RESFD || !is_file_inside(request.aio_fildes)) {
      be_busy(thread, BUSY_OPAQUE);
      return newest();
    }
  }
  thread->ticket |= TICKET_CHANGE;
  return 0;
}
