"""A real proxy, started from the unit's files and from the sidecar's settings."""

import http.client
import http.server
import ssl
import threading
import tomllib

import kubernetes_validate
import pytest
import yaml
from tools import BINARY, DEPLOY, eventually, get

SIDECAR = yaml.safe_load((DEPLOY / "proxy/sidecar.yaml").read_text())
CONTAINER = SIDECAR["spec"]["template"]["spec"]["containers"][0]
FILE = (DEPLOY / "systemd/proxy.toml").read_text()


class Service(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.keys.append(self.headers["idempotency-key"])
        self.send_response(201)
        self.end_headers()


@pytest.fixture
def service():
    with http.server.HTTPServer(("127.0.0.1", 0), Service) as server:
        server.keys = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_sidecar_fits_the_schemas_of_kubernetes():
    kubernetes_validate.validate(SIDECAR, "1.33", strict=True)


@pytest.mark.parametrize("source", ["unit", "sidecar"])
def test_a_request_reaches_the_service_once(source, dev, loopback, service):
    etc = loopback.directory
    for name, real in [
        ("proxy.pem", dev.identity("router")),
        ("proxy.key", dev.identity("router")),
        ("ca.pem", dev.ca_file),
        ("proxy.token", dev.file["token_files"]["caller"]),
    ]:
        (etc / name).symlink_to(real)
    if source == "unit":
        (etc / "proxy.toml").write_text(FILE.replace("/etc/homeward", str(etc)))
        arguments = ["proxy", "--config", etc / "proxy.toml"]
        settings = {
            f"HOMEWARD_{name.upper()}": value for name, value in tomllib.loads(FILE).items() if name.endswith("listen")
        }
    else:
        arguments = CONTAINER["args"]
        settings = {each["name"]: each["value"].replace("/etc/homeward", str(etc)) for each in CONTAINER["env"]}
    assert [settings["HOMEWARD_LISTEN"], settings["HOMEWARD_METRICS_LISTEN"]] == [
        f"0.0.0.0:{port['containerPort']}" for port in CONTAINER["ports"]
    ]
    settings |= {
        "HOMEWARD_LISTEN": loopback.address("proxy"),
        "HOMEWARD_METRICS_LISTEN": loopback.address("metrics"),
        "HOMEWARD_UPSTREAM": f"http://127.0.0.1:{service.server_port}",
        "HOMEWARD_ENDPOINT": dev.file["regions"][0]["router"],
    }
    loopback.spawn("proxy", [BINARY, *arguments], settings)

    def assert_probes_pass():
        for probe in ("readinessProbe", "livenessProbe"):
            assert (
                get(f"https://{loopback.address('metrics')}{CONTAINER[probe]['httpGet']['path']}", dev.ca_file)[0]
                == 200
            )

    def post(headers):
        connection = http.client.HTTPSConnection(
            loopback.address("proxy"), context=ssl.create_default_context(cafile=dev.ca_file)
        )
        connection.request("POST", "/v1/charges", headers=headers)
        with connection.getresponse() as response:
            return response.status, response.headers["idempotent-replayed"]

    eventually(assert_probes_pass)
    answers = [post({}), post({"idempotency-key": source}), post({"idempotency-key": source})]
    assert answers == [(400, None), (201, None), (201, "true")]
    assert service.keys == [source]
