"""The documented way for a login into compat mode, through the machine's own PAM stack, su and sudo."""

from pathlib import Path

from harness import run

PAM_LINE = "session optional pam_xsync.so\n"
WRITES = 50


def append(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def test_one_line_makes_a_login_fast_and_sudo_still_works(installed, make_mount):
    mount = make_mount("mode=tracked,tracker=compat")
    mount.sh("install -d -o 4242 home")
    append("/etc/passwd", f"alice:*:4242:4242::{mount.path}/home:/bin/bash\n")
    append("/etc/sudoers", "Defaults !fqdn\nalice ALL=NOPASSWD: ALL\n")
    loop = f"sh -c 'for i in $(seq {WRITES}); do echo $i > file; done; id -u'"

    def log_in(command):
        before = mount.status()["commits"]["count"]
        said = run(["su", "--login", "alice", "-c", command]).stdout
        return said.strip(), mount.status()["commits"]["count"] - before >= WRITES

    assert log_in(loop) == ("4242", True), "without the line, each write waits for a commit"
    append("/etc/pam.d/common-session", PAM_LINE)
    assert log_in(loop) == ("4242", False)
    assert log_in(f"xsync run -- {loop}") == ("4242", False)
    assert log_in(f"sudo {loop}") == ("0", False)
