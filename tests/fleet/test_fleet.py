"""What happens to a region's Postgres in the field. Only a real loss may need an operator."""

import os
import signal
import time

from hosts import NEWEST_BIN, OLD_BIN, ask, create_database, kill_tree, timeline_of, url_of
from patroni_cluster import Patroni
from tools import eventually

ETCD_HANGS_FOR_SECONDS = 30


def wait_for_timeline(url, timeline):
    def has_it():
        assert timeline_of(url) == timeline

    eventually(has_it)


def test_in_quorum_mode_a_switchover_a_crash_and_a_rejoin_lose_nothing(hosts, region):
    patroni = Patroni(hosts, ["a", "b", "c"], synchronous_mode="quorum", synchronous_mode_strict=True)
    region.join(patroni.url, patroni.pooled_url())

    patroni.switch_over()
    wait_for_timeline(patroni.url, 2)
    region.wait_until_it_takes_orders()
    patroni.wait_until_all_stream()

    crashed = eventually(patroni.leader)
    patroni.crash(crashed)
    wait_for_timeline(patroni.url, 3)
    region.wait_until_it_takes_orders()

    patroni.start(crashed)
    patroni.wait_until_all_stream()
    region.wait_until_it_takes_orders()
    region.assert_passes_audit()


def test_in_the_default_mode_only_a_real_loss_stops_the_region(hosts, region):
    patroni = Patroni(hosts, ["a", "b"])
    region.join(patroni.url, patroni.pooled_url())

    patroni.switch_over()
    wait_for_timeline(patroni.url, 2)
    region.wait_until_it_takes_orders()
    assert eventually(patroni.leader) == "b"

    # So that the same server is promoted again.
    patroni.crash("a")
    patroni.start("a", nofailover=True)
    patroni.wait_until_all_stream()
    patroni.etcd.send_signal(signal.SIGSTOP)
    time.sleep(ETCD_HANGS_FOR_SECONDS)
    patroni.etcd.send_signal(signal.SIGCONT)
    wait_for_timeline(patroni.url, 3)
    region.wait_until_it_takes_orders()
    assert eventually(patroni.leader) == "b"
    region.assert_passes_audit()

    patroni.crash("a")
    patroni.start("a")
    patroni.wait_until_all_stream()
    region.start_load()
    os.kill(ask(patroni.admin_url, "select pid from pg_stat_replication"), signal.SIGSTOP)
    region.wait_until_it_takes_orders()
    patroni.crash("b")
    wait_for_timeline(patroni.url, 4)
    kept = region.orders()

    def has_stopped():
        assert ["it has gone back in time" in problem for problem in region.problems()] == [True, True]

    eventually(has_stopped)
    assert region.orders() == kept
    region.operate("region accept-loss fleet --reason lag --yes")
    region.wait_until_it_takes_orders()
    assert region.audit()["lost"] > 0, "the loss was real"


def test_a_disk_that_fails_over_and_then_a_major_upgrade_need_no_operator(hosts, region):
    address, old, moved, new = hosts.address("postgres"), *(hosts.directory / name for name in ("old", "moved", "new"))
    url, admin_url = url_of(address), url_of(address, user="postgres", database="postgres")

    def initdb(bin_dir, data):
        hosts.run(
            bin_dir / "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--data-checksums", data
        )

    def start(bin_dir, data):
        listen = ["-h", "127.0.0.1", "-p", str(hosts.port("postgres")), "-k", ""]
        return hosts.start("postgres", bin_dir / "postgres", "-D", data, *listen)

    initdb(OLD_BIN, old)
    postgres = start(OLD_BIN, old)
    eventually(lambda: create_database(admin_url))
    region.join(url, url)

    # A streaming archive is no standby, or a restore would wait for nodes that have lost nothing.
    archive = hosts.start(
        "archive", OLD_BIN / "pg_receivewal", f"--directory={hosts.directory}", f"--dbname={admin_url}"
    )
    region.wait_until_it_takes_orders()
    assert ask(admin_url, "select count(*) from pg_stat_replication") == 1
    assert ask(url, "select count(exposed_on) from lives") == 0
    kill_tree(archive)

    # The same blocks come up on another host, which recovers them and takes a new timeline.
    kill_tree(postgres)
    old.rename(moved)
    (moved / "postmaster.pid").unlink()
    hosts.run("touch", moved / "standby.signal")
    postgres = start(OLD_BIN, moved)
    eventually(lambda: ask(admin_url.replace("=primary", "=any"), "select pg_promote(wait => false)"))
    wait_for_timeline(url, 2)
    region.wait_until_it_takes_orders()

    initdb(NEWEST_BIN, new)
    postgres.send_signal(signal.SIGINT)
    postgres.wait()
    ports = [f"--{side}-port={hosts.port('upgrade')}" for side in ("old", "new")]
    hosts.run(NEWEST_BIN / "pg_upgrade", "-U", "postgres", "-b", OLD_BIN, "-d", moved, "-D", new, *ports)
    start(NEWEST_BIN, new)
    wait_for_timeline(url, 1)
    region.wait_until_it_takes_orders()
    region.assert_passes_audit()
