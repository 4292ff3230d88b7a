"""Running Postgres and its companions on loopback, as a user that they accept."""

import os
import pwd
import signal
import subprocess
from pathlib import Path

import psycopg
from loopback import Loopback, stop
from tools import ENVIRONMENT

NEWEST_BIN = Path(os.environ["FLEET_BIN"])
OLD_BIN = Path(os.environ["OLD_POSTGRES_BIN"])
ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_ACCOUNT = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if ACCOUNT else {}


class Hosts(Loopback):
    def __init__(self, directory):
        super().__init__(directory)
        if ACCOUNT:
            os.chown(directory, ACCOUNT.pw_uid, ACCOUNT.pw_gid)

    def port(self, name):
        return int(self.address(name).split(":")[1])

    def start(self, name, *command):
        """The process is killed at the end, with its children."""
        with open(self.directory / f"{name}.log", "a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, **self._options())
        self.callback(stop, process)
        self.callback(kill_tree, process)
        return process

    def run(self, *command):
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120, **self._options())
        assert done.returncode == 0, f"{done.args}\n{done.stdout}\n{done.stderr}"

    def _options(self):
        environment = ENVIRONMENT | {"HOME": str(self.directory), "LC_ALL": "C"}
        return {"env": environment, "cwd": self.directory, "stdin": subprocess.DEVNULL} | AS_ACCOUNT


def children_of(pid):
    return subprocess.run(["pgrep", "-P", str(pid)], check=False, capture_output=True, text=True).stdout.split()


def kill_with_children(pid):
    """As a host's crash would."""
    try:
        os.kill(pid, signal.SIGSTOP)
        for child in children_of(pid):
            kill_with_children(int(child))
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass


def kill_tree(process):
    if process.poll() is None:
        kill_with_children(process.pid)
        process.wait()


def ask(url, *statements):
    """The first value of the last statement, if it has one. A failure counts as an assertion's, so it can be awaited."""
    try:
        with psycopg.connect(url, autocommit=True, connect_timeout=3) as connection:
            cursor = [connection.execute(statement) for statement in statements][-1]
            row = cursor.fetchone() if cursor.description else None
            return row and row[0]
    except psycopg.OperationalError as error:
        raise AssertionError(error) from error


def create_database(admin_url):
    """Its owner is no superuser."""
    role = "create role homeward login password 'secret' in role pg_read_all_stats"
    ask(admin_url, role, "create database homeward owner homeward")


def url_of(*addresses, user="homeward", database="homeward"):
    return f"postgres://{user}:secret@{','.join(addresses)}/{database}?target_session_attrs=primary"


def timeline_of(url):
    return int(ask(url, "select left(pg_walfile_name(pg_current_wal_lsn()), 8)"), 16)
