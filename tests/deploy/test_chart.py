"""What the Helm chart renders."""

import json
import tomllib

import kubernetes_validate
import pytest
from pods import pods_of
from tools import CHART, DASHBOARD, ROOT, alert_rules, attempt, helm_flags, render_chart, run

OPERATORS_KINDS = {"Certificate", "PodMonitor", "PrometheusRule"}
WITHOUT_OPERATORS = ["tls.issuerRef=null", "monitoring.podMonitor=false", "monitoring.rules=false"]
EVERY_OPTION = [
    "tls.caSecret=authorities,tokens.jwksUrl=,tokens.jwksSecret=keys,image.pullSecrets={pull},image.tag=v2",
    "tokens.issuersSecret=issuers",
    "router.publicTls.secret=public,router.publicTls.serverName=orders.example,router.dnsNames={orders.internal}",
    "router.service.annotations.a=b,serviceAccount.annotations.a=b,monitoring.labels.release=prometheus",
    "node.podAnnotations.a=b,node.nodeSelector.a=b,node.tolerations[0].operator=Exists",
]


@pytest.fixture(scope="module")
def release():
    return render_chart()


def test_lint_passes():
    run("helm", "lint", "--strict", CHART, *helm_flags())


def test_the_chart_names_this_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert f"appVersion: {version}\n" in run("helm", "show", "chart", CHART)


@pytest.mark.parametrize(("settings", "others"), [(WITHOUT_OPERATORS, set()), (EVERY_OPTION, OPERATORS_KINDS)])
def test_objects_fit_the_schemas_of_kubernetes(settings, others):
    objects = render_chart(*settings)
    assert {kind for kind, _ in objects} & OPERATORS_KINDS == others
    for (kind, _), each in objects.items():
        if kind not in others:
            kubernetes_validate.validate(each, "1.33", strict=True)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("region=", "set region"),
        ("region=sa", "set seeds.sa"),
        ("image.repository=", "set image.repository"),
        ("database.urlSecret=", "set database.urlSecret"),
        ("tokens.jwksUrl=", "set one of tokens.jwksUrl"),
        ("monitoring.runbookUrl=", "set monitoring.runbookUrl"),
        ("settings.listen=0.0.0.0:1", "the chart sets listen"),
        ("node.settings.payments_secret=sk", "node.envSecret"),
        ("node.replica=3", "replica"),
    ],
)
def test_a_mistake_is_refused_by_name(setting, words):
    refused = attempt("helm", "template", CHART, *helm_flags(setting))
    assert refused.returncode != 0 and words in refused.stderr


def test_settings_of_every_type_reach_their_role(tmp_path):
    values = {"settings": {"tenant_rate": 2000000, "log": "warn"}, "node": {"settings": {"log": "debug"}}}
    values["clusterId"] = cluster_id = "0b0e3f52-6d0c-4b6e-9a53-1f6f4c2f7a10"
    values["router"] = {"settings": {"tenant_rate_for": ["a=1", "b=2"]}}
    (tmp_path / "values.json").write_text(json.dumps(values))
    for template, expected in [
        ("node", {"TENANT_RATE": "2000000", "LOG": "debug", "CLUSTER_ID": cluster_id}),
        ("router", {"TENANT_RATE_FOR": "a=1,b=2", "LOG": "warn"}),
    ]:
        only = [f"--values={tmp_path}/values.json", f"--show-only=templates/{template}.yaml"]
        words = " ".join(run("helm", "template", CHART, *helm_flags(), *only).split())
        for name, value in expected.items():
            assert f'name: HOMEWARD_{name} value: "{value}"' in words


def test_a_release_of_spares_has_no_router():
    spares = render_chart("router.replicas=0", "node.settings.spare=true")
    assert [name for _, name in spares if "router" in name] == []
    assert {"name": "HOMEWARD_SPARE", "value": "true"} in pods_of(spares)[0].container["env"]


@pytest.mark.parametrize("role", ["router", "node"])
def test_a_role_has_its_own_budget_monitor_and_certificate(release, role):
    name, pods = f"homeward-{role}", pods_of(release)
    for kind in ("PodDisruptionBudget", "PodMonitor"):
        selector = release[kind, name]["spec"]["selector"]["matchLabels"]
        assert [pod.name for pod in pods if pod.matches(selector)] == [f"{name}-0", f"{name}-1"]
    certificate = release["Certificate", name]["spec"]
    assert {"homeward-router", "homeward-node"} & set(certificate["dnsNames"]) == {name}
    assert {"server auth", "client auth"} <= set(certificate["usages"])
    [endpoint] = release["PodMonitor", name]["spec"]["podMetricsEndpoints"]
    assert endpoint["tlsConfig"]["serverName"] in certificate["dnsNames"]
    labels = {rule["targetLabel"]: rule["replacement"] for rule in endpoint["relabelings"]}
    assert labels == {"job": "homeward", "region": "us"}


def test_the_chart_carries_the_dashboard_and_the_rules_with_the_users_runbook(release):
    assert json.loads(release["ConfigMap", "homeward-dashboard"]["data"]["homeward.json"]) == json.loads(
        DASHBOARD.read_text()
    )
    expected = alert_rules()
    for annotations in (rule["annotations"] for rule in expected):
        annotations["runbook_url"] = "https://wiki.example/homeward/runbook#" + annotations["runbook_url"].split("#")[1]
    groups = release["PrometheusRule", "homeward"]["spec"]["groups"]
    assert [rule for group in groups for rule in group["rules"]] == expected
