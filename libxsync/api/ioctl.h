/* What libxsync says to the daemon. The tracker lets ioctls of this type pass on the mount, and they give the caller no
 * dependency. The numbers are clear of those that XFS and the kernel use with the same type. */
#pragma once

#include <sys/ioctl.h>

#include "libxsync/api/xsync.h"

#define XSYNC_IOC_TYPE 'X'
#define XSYNC_IOC_STATS _IOR(XSYNC_IOC_TYPE, 0xe0, struct xsync_stats)
#define XSYNC_IOC_DEPENDENCY _IOR(XSYNC_IOC_TYPE, 0xe1, xsync_txn)
#define XSYNC_IOC_BARRIER _IO(XSYNC_IOC_TYPE, 0xe2)
#define XSYNC_IOC_WAIT _IOW(XSYNC_IOC_TYPE, 0xe3, xsync_txn)
