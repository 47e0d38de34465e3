"""The documented way for a service into compat mode: Debian's own mariadb.service, on Debian's kernel in QEMU."""

import json

import pytest

from system.machine import Machine

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]
ROWS = 200
DROP_INS = "/etc/systemd/system/mariadb.service.d"


def move_the_data(machine):
    store, unit = "/var/lib/xsync/var-lib-mysql", "xsync@var-lib-mysql.service"
    machine.root(f"""
        mkdir -p /var/lib/xsync {DROP_INS}; xsync init {store} --journal 32M --owner mysql
        xsync import {store} /var/lib/mysql; find /var/lib/mysql -mindepth 1 -delete
        printf '[Unit]\\nRequires={unit}\\nAfter={unit}\\n' >{DROP_INS}/mount.conf; systemctl daemon-reload
        systemctl start mariadb; mariadb -e 'CREATE DATABASE bank; CREATE TABLE bank.t (n INT)'""")


def commits_forced(machine):
    status = json.loads(machine.root("xsync status /var/lib/mysql --json"))
    assert status["tracker"] == "compat"
    return sum(status["commits"]["by_trigger"][trigger] for trigger in ("output", "answer"))


def insert_rows(machine):
    """Each is a transaction of its own."""
    machine.root(f"mariadb --delimiter=// -e 'FOR i IN 1..{ROWS} DO INSERT INTO bank.t VALUES (i); END FOR'")


def commits_of_inserts(machine):
    before = commits_forced(machine)
    insert_rows(machine)
    commits = commits_forced(machine) - before
    print("commits:", commits)
    return commits


def test_one_line_makes_the_service_fast_and_a_cut_loses_no_row(tmp_path):
    machine = Machine(tmp_path)
    with machine.booted():
        machine.install_xsync()
        move_the_data(machine)
        assert commits_of_inserts(machine) >= ROWS, "without the line, each of the server's writes waits for a commit"
        machine.root(f"""
            printf '[Service]\\nPAMName=xsync\\n' >{DROP_INS}/override.conf
            systemctl daemon-reload; systemctl restart mariadb; sync""")
        assert commits_of_inserts(machine) <= ROWS / 10
        insert_rows(machine)

    with machine.booted():
        assert machine.root("systemctl start mariadb; mariadb -Ne 'SELECT count(*) FROM bank.t'") == f"{3 * ROWS}\n"
