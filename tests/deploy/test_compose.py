"""Real servers and a real Prometheus, started from the rendered Compose file."""

import json
import re
import urllib.parse
from pathlib import Path

import pytest
import yaml
from loopback import Loopback, assert_an_order_runs_once
from queries import needs, panel_queries, rule_queries
from tools import BINARY, ROOT, alert_rules, eventually, get, render_compose, run

# A healthy cluster gives neither, so their spelling is checked against docs/api.md.
UNPROVOKED = [("outcome", "INTERNAL"), ("outcome", "OVERLOADED")]


class Stack:
    def __init__(self, dev, loopback):
        self.loopback = loopback
        shell = {
            "HOMEWARD_PAYMENTS_SECRET": dev.file["payments"]["secret"],
            "HOMEWARD_WEBHOOK_SECRET": dev.file["webhook_secret"],
        }
        self.services = render_compose(shell)
        self._start_prometheus()
        for name, service in self.services.items():
            if service.get("command") in (["router"], ["node"]):
                settings = dict(service["environment"])
                if url := settings.get("HOMEWARD_DATABASE_URL"):
                    database = dev.new_database(settings["HOMEWARD_REGION"])
                    settings["HOMEWARD_DATABASE_URL"] = f"{database}?{urllib.parse.urlsplit(url).query}"
                loopback.serve(name, service["command"], settings, dev)
        eventually(self.init)

    def init(self):
        init = self.services["init"]
        endpoint = self.loopback.address(init["environment"]["HOMEWARD_ENDPOINT"])
        return run(BINARY, *init["command"], env=init["environment"] | {"HOMEWARD_ENDPOINT": endpoint})

    def published(self, name):
        [port] = self.services[name]["ports"]
        return self.loopback.address(f"{name}:{port['target']}")

    def homeward(self, words):
        return eventually(lambda: run(BINARY, *words.split(), "--endpoint", self.published("us-router")))

    def ask(self, path, **parameters):
        status, body = get(f"http://{self.published('prometheus')}/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def _start_prometheus(self):
        etc = self.loopback.directory
        for volume in self.services["prometheus"]["volumes"]:
            if volume["type"] == "bind":
                (etc / Path(volume["target"]).relative_to("/etc/prometheus")).write_text(
                    Path(volume["source"]).read_text()
                )
        file = etc / "prometheus.yml"
        config = yaml.safe_load(file.read_text())
        config["global"]["scrape_interval"] = "1s"
        for group in (group for job in config["scrape_configs"] for group in job["static_configs"]):
            group["targets"] = [self.loopback.address(target) for target in group["targets"]]
        file.write_text(yaml.safe_dump(config))
        listen = f"--web.listen-address={self.published('prometheus')}"
        self.loopback.spawn(
            "prometheus", ["prometheus", f"--config.file={file}", f"--storage.tsdb.path={etc}/data", listen]
        )


@pytest.fixture(scope="module")
def stack(dev, tmp_path_factory):
    with Loopback(tmp_path_factory.mktemp("compose")) as loopback:
        yield Stack(dev, loopback)


@pytest.fixture(scope="module")
def services():
    return render_compose()


def test_only_loopback_is_published_and_every_mounted_file_exists(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    sources = [
        mount["source"] for each in services.values() for mount in each.get("volumes", []) if mount["type"] == "bind"
    ]
    build = services["init"]["build"]
    sources.append(Path(build["context"], build["dockerfile"]))
    assert [source for source in sources if not Path(source).is_file()] == []


def test_each_node_logs_in_to_a_postgres_of_its_own(services):
    hosts = set()
    for node in (each for each in services.values() if each.get("command") == ["node"]):
        url = urllib.parse.urlsplit(node["environment"]["HOMEWARD_DATABASE_URL"])
        login = {"POSTGRES_USER": url.username, "POSTGRES_PASSWORD": url.password, "POSTGRES_DB": url.path[1:]}
        assert services[url.hostname]["environment"] == login
        hosts.add(url.hostname)
    assert len(hosts) == 3


def test_the_dockerfile_builds_with_this_rust_and_does_not_run_as_root():
    text = (ROOT / "deploy/Dockerfile").read_text()
    rust = re.search(r'rust-version = "(.+)"', (ROOT / "Cargo.toml").read_text())[1]
    assert f"FROM rust:{rust}-" in text
    assert re.search(r"^USER [1-9]\d*:", text.rsplit("\nFROM ", 1)[1], re.MULTILINE)


def test_the_services_form_a_cluster_and_init_can_run_again(stack):
    assert_an_order_runs_once(stack.published("us-router"), stack.published("eu-router"))
    assert "already initialised" in eventually(stack.init)


def test_prometheus_scrapes_every_server_and_loads_the_rules(stack):
    def all_are_up():
        regions = stack.ask("query", query='sum by (region) (up{job="homeward"})')["result"]
        assert {each["metric"]["region"]: each["value"][1] for each in regions} == {"us": "2", "eu": "2", "ap": "2"}

    eventually(all_are_up)
    assert sum(len(group["rules"]) for group in stack.ask("rules")["groups"]) == len(alert_rules())


def certificate_series(dev):
    """Compose uses no TLS, so these come from a server that does, with the label that a scrape would add."""
    _, text = get(f"https://{dev.file['regions'][0]['metrics'][0]}/metrics", dev.ca_file)
    samples = re.findall(r"^(homeward_certificate\w+)\{(.*)\}", text, re.MULTILINE)
    return [{"__name__": name, "region": "us"} | dict(re.findall(r'(\w+)="(.*?)"', labels)) for name, labels in samples]


def test_every_metric_and_label_of_a_rule_or_a_panel_is_on_a_real_server(stack, dev):
    # Histograms and labelled series appear with their first event.
    stack.homeward(f"subscription add sample --webhook {dev.file['consumer']}/events --yes")
    create = "order create --tenant acme --customer c --currency USD --item tea:2:450"
    stack.homeward(f"{create} --key unpaid")
    stack.homeward(f"{create} --key paid --payment-method pm_card_visa")
    for region in ("eu", "ap"):
        stack.homeward(f"rebalance pin 1 {region} --yes")

    def nothing_is_missing():
        series, missing = stack.ask("series", **{"match[]": '{job="homeward"}'}) + certificate_series(dev), set()
        for query in rule_queries() + panel_queries():
            for metric, labels, values in needs(query):
                found = [each for each in series if each["__name__"] == metric]
                if not found:
                    missing.add(metric)
                    continue
                pairs = {pair for each in found for pair in each.items()} | set(UNPROVOKED)
                missing |= {f"{metric} by {name}" for name in labels | set(query.shown) if name not in found[0]}
                missing |= {f"{metric} with {pair}" for pair in values if pair not in pairs}
        assert not missing, f"no server has {sorted(missing)}"

    eventually(nothing_is_missing, seconds=45)
    for _, reason in UNPROVOKED:
        assert f"\n| `{reason}` |" in (ROOT / "docs/api.md").read_text()

    def every_panel_has_a_line_with_its_legend():
        for query in panel_queries():
            lines = stack.ask("query", query=query.text)["result"]
            assert lines and set(lines[0]["metric"]) == set(query.shown), query.owner

    eventually(every_panel_has_a_line_with_its_legend)
