"""A real Patroni cluster, with its own etcd and a PgBouncer in front of each member."""

import json
import shutil
import urllib.request

import yaml
from hosts import NEWEST_BIN, ask, create_database, kill_tree, kill_with_children, url_of
from tools import eventually, get


class Patroni:
    def __init__(self, hosts, members, **settings):
        self.hosts, self.members, self.processes = hosts, members, {}
        client, peer = (f"http://{hosts.address(f'etcd-{port}')}" for port in ("client", "peer"))
        listen = [f"--listen-client-urls={client}", f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}"]
        alone = [f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"]
        self.etcd = hosts.start("etcd", NEWEST_BIN / "etcd", *listen, *alone)
        # The shortest times that Patroni allows.
        self.settings = {
            "ttl": 20,
            "loop_wait": 2,
            "retry_timeout": 5,
            "postgresql": {"use_pg_rewind": True},
        } | settings
        hosts.callback(lambda: [self.crash(member) for member in list(self.processes)])

        self.start(members[0])
        eventually(lambda: create_database(self.admin_url))
        for member in members[1:]:
            self.start(member)
        self.wait_until_all_stream()

    @property
    def url(self):
        return url_of(*map(self.hosts.address, self.members))

    @property
    def admin_url(self):
        return url_of(*map(self.hosts.address, self.members), user="postgres", database="postgres")

    def pooled_url(self):
        for member in self.members:
            file = self.hosts.directory / f"{member}-pgbouncer.ini"
            file.write_text(
                f"[databases]\nhomeward = host=127.0.0.1 port={self.hosts.port(member)} user=homeward password=secret\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.hosts.port(f'{member}-pgbouncer')}\n"
                "unix_socket_dir =\nauth_type = any\npool_mode = session\ndefault_pool_size = 30\nserver_login_retry = 1\n"
            )
            self.hosts.start(f"{member}-pgbouncer", shutil.which("pgbouncer"), file)
        return url_of(*(self.hosts.address(f"{member}-pgbouncer") for member in self.members))

    def start(self, member, **tags):
        hosts, login = self.hosts, {"password": "secret"}
        api, postgres = hosts.address(f"{member}-api"), hosts.address(member)
        config = {
            "scope": "fleet",
            "name": member,
            "tags": tags,
            "etcd3": {"hosts": hosts.address("etcd-client")},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": self.settings, "initdb": [{"encoding": "UTF8"}, "data-checksums"]},
            "postgresql": {
                "listen": postgres,
                "connect_address": postgres,
                "data_dir": str(hosts.directory / member),
                "bin_dir": str(NEWEST_BIN),
                "pgpass": str(hosts.directory / f"{member}.pgpass"),
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": ""},
                "pg_hba": [f"host {database} all 127.0.0.1/32 scram-sha-256" for database in ("all", "replication")],
                "authentication": {
                    "superuser": login | {"username": "postgres"},
                    "replication": login | {"username": "replicator"},
                },
            },
        }
        file = hosts.directory / f"{member}.yml"
        file.write_text(yaml.safe_dump(config))
        self.processes[member] = hosts.start(member, NEWEST_BIN / "patroni", file)

    def crash(self, member):
        """Patroni starts its Postgres detached, so that is found by its own file."""
        kill_tree(self.processes.pop(member))
        pid_file = self.hosts.directory / member / "postmaster.pid"
        if pid_file.exists():
            kill_with_children(int(pid_file.read_text().split()[0]))

    def view(self):
        status, body = get(f"{self._api()}/cluster")
        assert status == 200, body
        return {member["name"]: member for member in json.loads(body)["members"]}

    def leader(self):
        leaders = [name for name, member in self.view().items() if member["role"] == "leader"]
        assert leaders and leaders[0] in self.processes, leaders
        return leaders[0]

    def switch_over(self):
        leader = self.leader()
        request = {"leader": leader, "candidate": next(member for member in self.processes if member != leader)}
        post = urllib.request.Request(f"{self._api()}/switchover", json.dumps(request).encode())
        eventually(lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(post, timeout=60).close())

    def wait_until_all_stream(self):
        def all_stream():
            streaming = "select count(*) from pg_stat_replication where state = 'streaming'"
            quorum = " and sync_state = 'quorum'" if "synchronous_mode" in self.settings else ""
            assert ask(self.admin_url, streaming + quorum) == len(self.processes) - 1
            assert {self.view()[member]["state"] for member in self.processes} <= {"running", "streaming"}

        eventually(all_stream)

    def _api(self):
        return f"http://{self.hosts.address(f'{next(iter(self.processes))}-api')}"
