import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tools", "loopback", "hosts", "patroni_cluster", "region")

from hosts import Hosts
from region import Region


@pytest.fixture
def hosts(request):
    # Not under pytest's directory: under root, Postgres runs as another user, who cannot enter that.
    directory = Path(tempfile.mkdtemp(prefix="homeward-fleet-"))
    failures = request.session.testsfailed
    with Hosts(directory) as hosts:
        yield hosts
    if request.session.testsfailed == failures:
        shutil.rmtree(directory)
        return
    for log in sorted(directory.glob("*.log")):
        print(f"\n{log} ends with:", *log.read_text(errors="replace").splitlines()[-15:], sep="\n")


@pytest.fixture
def region(hosts):
    with Region(hosts) as region:
        yield region
