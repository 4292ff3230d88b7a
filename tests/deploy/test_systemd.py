"""The units, and real servers started from their files."""

import re
import shlex
import tomllib

import pytest
from loopback import assert_a_token_is_needed, assert_an_order_runs_once
from tools import BINARY, DEPLOY, REGIONS, ROOT, attempt, eventually, run

SYSTEMD = DEPLOY / "systemd"


def unit_of(role):
    return (SYSTEMD / f"homeward-{role}.service").read_text().replace("/usr/local/bin/homeward", str(BINARY))


def assignments(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line and not line.startswith("#"))


@pytest.mark.parametrize("role", ["router", "node", "proxy"])
def test_systemd_accepts_the_unit_and_its_user_is_declared(role, tmp_path):
    unit = tmp_path / f"homeward-{role}.service"
    unit.write_text(unit_of(role))
    verdict = attempt("systemd-analyze", "verify", unit)
    # An unknown key is only a warning, and the machine's own units may have some too.
    assert verdict.returncode == 0 and unit.name not in verdict.stderr, verdict.stderr
    assert f"\nu {assignments(unit_of(role))['User']} " in (SYSTEMD / "sysusers.conf").read_text()


def test_the_units_commands_and_files_form_a_cluster_with_the_manuals_certificates(dev, loopback):
    etc = loopback.directory / "etc"
    etc.mkdir()

    def moved(text):
        return text.replace("/etc/homeward", str(etc))

    [recipe] = re.findall(r"```sh\n(new=\(openssl.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    run("bash", "-ec", f"cd {shlex.quote(str(etc))}\n{recipe}")
    for name in ("ca", "router", "node"):
        (etc / f"{name}.crt").rename(etc / f"{name}.pem")
    (etc / "db-ca.pem").symlink_to(dev.ca_file)
    for role in ("router", "node"):
        text = moved((SYSTEMD / f"{role}.toml").read_text())
        (etc / f"{role}.toml").write_text(text)
        file, unit = tomllib.loads(text), assignments(moved(unit_of(role)))
        for region in REGIONS:
            # Variables win over the file.
            settings = {f"HOMEWARD_{name.upper()}": file[name] for name in file if name.endswith("listen")} | {
                "HOMEWARD_REGION": region,
                "HOMEWARD_SEED": ",".join(f"{name}={seed}" for name, [seed] in file["seed"].items()),
                "HOMEWARD_JWKS": str(dev.jwks_file),
                "HOMEWARD_TOKEN_ISSUER": "homeward-dev",
            }
            if "EnvironmentFile" in unit:
                settings |= assignments(moved((SYSTEMD / unit["EnvironmentFile"].split("/")[-1]).read_text()))
                parameters = settings["HOMEWARD_DATABASE_URL"].split("?")[1]
                settings["HOMEWARD_DATABASE_URL"] = f"{dev.new_database(region)}?{parameters}"
            loopback.serve(f"{region}-0.homeward.internal", shlex.split(unit["ExecStart"])[1:], settings, dev)

    routers = (loopback.address(f"{region}-0.homeward.internal:7100") for region in ("us", "eu"))
    us, eu = (address.replace("127.0.0.1", "localhost") for address in routers)
    eventually(lambda: run(BINARY, "init", "--yes", "--endpoint", us, *dev.flags("operator", etc / "ca.pem")))
    assert_an_order_runs_once(us, eu, *dev.flags("caller", etc / "ca.pem"))
    assert_a_token_is_needed(us, etc / "ca.pem")
