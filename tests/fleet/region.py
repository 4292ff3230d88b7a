"""A region on the Postgres under test, added to a `homeward dev` cluster, with audited load on all of it."""

import json
import signal
import subprocess

from hosts import ask
from loopback import Loopback, stop
from tools import BINARY, ENVIRONMENT, attempt, eventually, run

NAME = "fleet"


class Region(Loopback):
    def __init__(self, hosts):
        super().__init__(hosts.directory)
        self.hosts, self.endpoint = hosts, f"--endpoint=127.0.0.1:{self.base}"
        self.spawn("dev", [BINARY, "dev", f"--dir={self.directory}/dev", f"--port-base={self.base}", "--lease=2s"])

    def join(self, *urls):
        """Starts a node for each URL, and then the load. The audit uses the first."""
        self.url, self.file = urls[0], eventually(lambda: json.loads((self.directory / "dev/cluster.json").read_text()))
        ports = [
            [self.hosts.address(f"node-{index}-{port}") for port in ("public", "peer")] for index in range(len(urls))
        ]
        for index, (url, (public, peer)) in enumerate(zip(urls, ports, strict=True)):
            eventually(lambda url=url: run(BINARY, "doctor", f"--database-url={url}"))
            settings = {"DATABASE_URL": url, "LISTEN": public, "PEER_LISTEN": peer, "LEASE": "2s", "THREADS": "1"}
            settings |= {f"PAYMENTS_{name.upper()}": value for name, value in self.file["payments"].items()}
            settings["WEBHOOK_SECRET"] = self.file["webhook_secret"]
            variables = {f"HOMEWARD_{name}": value for name, value in settings.items()}
            self.spawn(f"node-{index}", [BINARY, "node", f"--region={NAME}"], variables)
        eventually(lambda: self.operate(f"region add {NAME} --address {','.join(peer for _, peer in ports)} --yes"))
        self.file["regions"].append({"name": NAME, "router": ports[0][0], "database_url": self.url})
        (self.directory / "cluster.json").write_text(json.dumps(self.file))
        self.start_load()

    def operate(self, words):
        return json.loads(run(BINARY, *words.split(), "--json", self.endpoint))

    def start_load(self):
        mix = ["--retries", "--events", "--payments=0.3", "--references=0.2", "--changes=0.2", "--rate=40"]
        command = [BINARY, "loadtest", f"--cluster={self.directory}/cluster.json", "--duration=20m", "--json", *mix]
        self.load = subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.callback(stop, self.load)
        self.wait_until_it_takes_orders()

    def problems(self):
        [region] = [region for region in self.operate("status")["regions"] if region["name"] == NAME]
        return [node["problem"] for node in region["nodes"] if not node["healthy"]]

    def orders(self):
        return ask(self.url, "select count(*) from orders")

    def wait_until_it_takes_orders(self):
        before = eventually(self.orders)

        def has_more():
            assert self.problems() == []
            assert self.orders() > before + 30

        eventually(has_more)

    def audit(self):
        """Ends the load, and returns its report."""
        self.load.send_signal(signal.SIGINT)
        report, errors = self.load.communicate(timeout=180)
        assert report, errors
        report = json.loads(report)
        print({name: report[name] for name in ("orders", "calls", "given_up", "lost", "duplicates", "wrong_charges")})
        return report

    def assert_passes_audit(self):
        report = self.audit()
        assert (self.load.returncode, report["violations"], report["skipped_checks"]) == (0, [], [])
        assert attempt(BINARY, "verify", self.endpoint).returncode == 0
        assert "accept-loss" not in json.dumps(self.operate("audit"))
