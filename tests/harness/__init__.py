"""What the tests on real mounts share.

The pytest process is the outside observer, and must never become a member, as any process does that touches a path
under a mount. So touch a mount only in a child: Mount.run, Mount.sh, Mount.python, Mount.popen, in_child, or a test
marked `member`.
"""

from harness.mount import Mount
from harness.programs import BIN, ROOT, in_child, run, wait_until, xsync, xsync_command

__all__ = ["BIN", "ROOT", "Mount", "in_child", "run", "wait_until", "xsync", "xsync_command"]
