"""A home on xsync under systemd, in a QEMU guest: boot, login over ssh, sleep, shutdown and a power cut."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BIN, ROOT, run, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]


class Machine:
    def __init__(self, directory):
        self.directory = directory
        run(["cpack", "-B", directory], cwd=BIN.parent, timeout=300)
        run(["dropbearkey", "-t", "ed25519", "-f", directory / "host_key"])
        made = run(["dropbearkey", "-t", "ed25519", "-f", directory / "key"]).stdout
        (directory / "authorized_keys").write_text(next(line for line in made.splitlines() if "ssh-" in line) + "\n")
        run(["mkfs.ext4", "-q", directory / "disk", "2G"])

    @contextlib.contextmanager
    def booted(self):
        """Leaving this cuts the power, unless the machine has been shut down."""
        launcher = ["bash", ROOT / "tools/powercut/guest.sh", "-i", "-d", "disk", "-s", ".", "-l", "console"]
        launcher += ["-n", "hostfwd=tcp:127.0.0.1:2222-:22", "--", "bash", Path(__file__).with_name("guest_init.sh")]
        self.guest = subprocess.Popen(launcher, cwd=self.directory, start_new_session=True)
        try:
            wait_until(self.answers, "the guest's ssh server", timeout=900)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.guest.pid, signal.SIGKILL)
            self.guest.wait()

    def answers(self):
        assert self.guest.poll() is None, (self.directory / "console").read_text(errors="replace")
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.ssh("root", "true", check=False, timeout=60).returncode == 0

    def ssh(self, user, script, timeout=900, **run_arguments):
        client = ["dbclient", "-y", "-y", "-i", self.directory / "key", "-p", "2222", f"{user}@127.0.0.1"]
        return run([*client, f"set -e; {script}"], timeout=timeout, **run_arguments)

    def root(self, script):
        print(script, flush=True)
        return self.ssh("root", script).stdout

    def shut_down(self):
        self.ssh("root", "systemctl poweroff", check=False)
        assert self.guest.wait(900) == 0
        assert "needs_recovery" not in run(["dumpe2fs", "-h", self.directory / "disk"]).stdout


def test_a_home_under_systemd(tmp_path):
    machine = Machine(tmp_path)
    with machine.booted():
        machine.root(f"""
            mkdir -p /home/alice/.ssh; cp /root/.ssh/authorized_keys /home/alice/.ssh; echo old > /home/alice/notes
            chown -R alice /home/alice
            xsync home alice --yes -o mode=sync
            cp /etc/fstab {tmp_path}""")
        assert machine.ssh("alice", "cat notes; findmnt -no FSTYPE .").stdout == "old\nfuse.xsync\n"

        machine.root("systemctl start test-sleep")
        assert json.loads(machine.root("cat /run/status-asleep"))["drained"]
        wait_until(lambda: not json.loads(machine.root("xsync status /home/alice --json"))["drained"], timeout=100)

        machine.root("""
            mkdir -p /var/lib/xsync /home/stores; mount --bind /home/stores /var/lib/xsync
            xsync init /var/lib/xsync/srv-db --journal 8M; systemctl start xsync@srv-db; echo row > /srv/db/table""")
        processes = json.loads(machine.root("xsync status /srv/db --json"))["processes"]
        machine.root(f"kill -9 {processes['supervisor']} {processes['daemon']}")
        assert machine.root("cat /srv/db/table; sleep 2; systemctl is-active xsync@srv-db") == "row\nactive\n"
        assert "the standby has taken over" in machine.root("journalctl --sync; journalctl -u xsync@srv-db")

        def early_answers_to(command):
            answers = f"xsync status /srv/db --json; {command}; xsync status /srv/db --json"
            before, after = map(int, re.findall(r'"early": (\d+)', machine.root(answers)))
            return after - before

        assert early_answers_to("systemd-run -q --wait touch /srv/db/plain") == 0
        assert early_answers_to("systemd-run -q --wait -p User=root -p PAMName=xsync touch /srv/db/service") > 0
        machine.root("echo session optional pam_xsync.so >> /etc/pam.d/common-session")
        assert early_answers_to("su -c 'touch /srv/db/login'") > 0
        machine.ssh("alice", "echo before shutdown >> notes")
        machine.shut_down()

    with machine.booted():
        # The first login of this boot, with a key that only the mounted home has.
        assert machine.ssh("alice", "cat notes").stdout == "old\nbefore shutdown\n"
        status = json.loads(machine.root("xsync status /home/alice --json"))
        assert status["journal"]["replayed_commits"] == 0
        assert "/system.slice/home-alice.mount" in machine.root(f"cat /proc/{status['processes']['daemon']}/cgroup")
        machine.root("echo control > /home/on-ext4")
        machine.ssh("alice", "echo before the cut >> notes")

    with machine.booted():
        assert machine.ssh("alice", "cat notes").stdout == "old\nbefore shutdown\nbefore the cut\n"
        assert machine.root("cat /home/on-ext4 || true") == ""
        machine.root("xsync home alice --undo --yes")
        assert machine.ssh("alice", "tail -n 1 notes; findmnt -no FSTYPE -T .").stdout == "before the cut\next4\n"
        machine.shut_down()
