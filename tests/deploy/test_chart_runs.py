"""Real servers, started from three rendered releases."""

from loopback import assert_a_token_is_needed, assert_an_order_runs_once
from pods import behind, pods_of
from tools import BINARY, REGIONS, eventually, get, render_chart, run

HOSTNAME = "external-dns.kubernetes.io/hostname"
OLDER_HOSTNAME = "external-dns.alpha.kubernetes.io/hostname"
LOCAL = [
    "tokens.issuer=homeward-dev,tokens.jwksUrl=,tokens.jwksSecret=keys",
    "router.replicas=1,seeds.eu={eu-0.homeward.internal:7105},seeds.ap={ap-0.homeward.internal:7105}",
]
# Only one region keeps both nodes, to save time. The others take other ways to supply certificates and issuers.
OWN = {
    "us": "node.replicas=2",
    "eu": "node.replicas=1,tls.caSecret=authorities,router.publicTls.secret=public,router.publicTls.serverName=a",
    "ap": "node.replicas=1,tokens.issuer=,tokens.jwksSecret=,tokens.issuersSecret=issuers",
}
ISSUERS = """
[[issuer]]
iss = "homeward-dev"
jwks = "{jwks}"
audience = "homeward"
grant = [{{subject = "dev-caller", roles = "caller", tenants = "acme"}}]
"""


def secrets_of(dev, region, release):
    ca = {"ca.crt": dev.ca_file.read_text()}

    def pair(role):
        return dict.fromkeys(["tls.crt", "tls.key"], dev.identity(role).read_text())

    issued = {
        release["Certificate", f"homeward-{role}"]["spec"]["secretName"]: pair(role) | ca for role in ("router", "node")
    }
    return issued | {
        "authorities": ca,
        "public": pair("node"),
        "keys": {"jwks.json": dev.jwks_file.read_text()},
        "issuers": {"issuers.toml": ISSUERS.format(jwks=dev.jwks_file)},
        "homeward-db-app": {"uri": dev.new_database(region)},
        "homeward-db-ca": ca,
        "homeward-secrets": {"HOMEWARD_PAYMENTS_SECRET": dev.file["payments"]["secret"]},
    }


def test_three_releases_form_a_cluster_with_tls_and_tokens(dev, loopback):
    releases = {region: render_chart(*LOCAL, f"region={region}", OWN[region]) for region in REGIONS}
    routes, routers, pods = {}, {}, {}
    for region, release in releases.items():
        for service in (each for (kind, _), each in release.items() if kind == "Service"):
            if name := service["metadata"].get("annotations", {}).get(HOSTNAME):
                assert service["metadata"]["annotations"][OLDER_HOSTNAME] == name
                assert service["spec"]["publishNotReadyAddresses"], "`init` could not reach it"
                pod, port, target = behind(service, pods_of(release))
                routes[f"{name}:{port}"] = f"{region}-{pod.name}:{target}"
        pod, _, target = behind(release["Service", "homeward-router"], pods_of(release))
        routers[region] = loopback.address(f"{region}-{pod.name}:{target}")

    for region, release in releases.items():
        secrets = secrets_of(dev, region, release)
        for pod in pods_of(release):
            host = f"{region}-{pod.name}"
            pods[host], root = pod, loopback.directory / host
            pod.mount(secrets, root)
            settings = {name: value.replace("/etc/", f"{root}/etc/") for name, value in pod.variables(secrets).items()}
            loopback.serve(host, pod.container["args"], settings, dev, routes.__getitem__)

    def every_pod_answers(probe, status):
        for host, pod in pods.items():
            request = pod.container[probe]["httpGet"]
            address = loopback.address(f"{host}:{pod.port(request['port'])}")
            assert get(f"{request['scheme'].lower()}://{address}{request['path']}", dev.ca_file)[0] == status, host

    eventually(lambda: every_pod_answers("startupProbe", 200))
    every_pod_answers("livenessProbe", 200)
    every_pod_answers("readinessProbe", 503)

    first_node = loopback.address("us-homeward-node-0:7100")
    eventually(lambda: run(BINARY, "init", "--yes", "--endpoint", first_node, *dev.flags("operator")))
    eventually(lambda: every_pod_answers("readinessProbe", 200))
    assert_an_order_runs_once(routers["us"], routers["eu"], *dev.flags("caller"))
    assert_an_order_runs_once(routers["ap"], routers["ap"], *dev.flags("caller"))
    for region in ("us", "ap"):
        assert_a_token_is_needed(routers[region], dev.ca_file)
