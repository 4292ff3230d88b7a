"""The commands of the README and the tutorial, run as a reader would run them, print what those pages say."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from loopback import SPAN, Loopback
from pages import examples_in, keeps_promise
from tools import BINARY, ENVIRONMENT, ROOT, eventually

DEFAULT_PORT_BASE = 7100
# Both would build. The `reader` fixture has started the cluster in place of the first, and the second runs this test.
BUILDS = re.compile(r"^scripts/(dev|test) *(#.*)?$", re.MULTILINE)
CHAOS_DURATION = "2s"
# Only a page that hangs takes this long.
SECONDS_FOR_A_PAGE = 180
LOG_LINES = 15


class Reader:
    """Has `homeward dev` running in a directory that looks like the repository's root after a build."""

    def __init__(self, cluster, others):
        self.cluster, self.others, self.root = cluster, others, cluster.directory
        (self.root / "target/debug").mkdir(parents=True)
        (self.root / "target/debug/homeward").symlink_to(BINARY)
        cluster.spawn("dev", [BINARY, "dev", f"--dir={self.root / '.homeward'}", f"--port-base={cluster.base}"])

    def wait_for_cluster(self):
        def is_ready():
            assert "Homeward is ready" in (self.root / "dev.log").read_text()

        eventually(is_ready)

    def on_free_ports(self, text):
        """Every number from 7000 to 8999 is taken for a port."""

        def moved(port):
            offset = int(port[0]) - DEFAULT_PORT_BASE
            return str(self.cluster.base + offset) if 0 <= offset < SPAN else self.others.address(port[0]).split(":")[1]

        return re.sub(r"\b[78]\d{3}\b", moved, text)

    def adapted(self, commands):
        commands = re.sub(r"(--chaos --duration) \w+", rf"\1 {CHAOS_DURATION}", BUILDS.sub(":", commands))
        return self.on_free_ports(commands)

    def run(self, name, examples):
        """Runs them in one shell until one fails. Returns its exit status, and the output of those that began."""
        outputs = [self.root / f"{name}-{example.line}.out" for example in examples]
        script = "".join(
            f"exec >{output.name}\n{self.adapted(example.commands)}"
            for example, output in zip(examples, outputs, strict=True)
        )
        settings = {"HOMEWARD_ENDPOINT": f"127.0.0.1:{self.cluster.base}", "TMPDIR": str(self.root)}
        with open(self.root / f"{name}.log", "w") as log:
            shell = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", script],
                cwd=self.root,
                env=ENVIRONMENT | settings,
                stdin=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
        try:
            status = shell.wait(SECONDS_FOR_A_PAGE)
        except subprocess.TimeoutExpired:
            status = "a timeout"
        finally:
            # The group is the shell's own, and has whatever the page left running in the background.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        return status, [output.read_text() for output in outputs if output.exists()]

    @contextlib.contextmanager
    def showing_logs_on_failure(self):
        try:
            yield
        except Exception:
            for log in [*sorted(self.root.glob(".homeward/logs/*")), *sorted(self.root.glob("*.log"))]:
                print(f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-LOG_LINES:], sep="\n")
            raise


@pytest.fixture(scope="module")
def reader():
    # On a slow disk, making and deleting the databases takes longer than the tests.
    memory = Path("/dev/shm")
    parent = memory if memory.is_dir() and shutil.disk_usage(memory).free > 2**30 else None
    # Not under pytest's directory: under root, Postgres runs as another user, who cannot enter that.
    with tempfile.TemporaryDirectory(prefix="homeward-manual-", dir=parent) as directory:
        root = Path(directory)
        root.chmod(0o755)
        with Loopback(root) as cluster, Loopback(root) as others:
            reader = Reader(cluster, others)
            with reader.showing_logs_on_failure():
                reader.wait_for_cluster()
            yield reader


# They share a cluster, because the tutorial lets a reader keep the README's.
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_print_what_the_page_says(reader, page):
    examples = examples_in((ROOT / page).read_text())
    assert any(example.promise for example in examples), f"{page} shows no output"
    with reader.showing_logs_on_failure():
        status, outputs = reader.run(Path(page).stem, examples)
        values = {}
        for example, printed in zip(examples, outputs, strict=False):
            if example.promise is not None:
                promise = reader.on_free_ports(example.promise)
                assert keeps_promise(printed, promise, values), (
                    f"{page}:{example.line} printed\n{printed}\nbut the page says\n{promise}\nwith {values}"
                )
        last = examples[len(outputs) - 1]
        assert (status, len(outputs)) == (0, len(examples)), f"{page}:{last.line} ended with {status}:\n{outputs[-1]}"


def test_a_named_value_must_stay_the_same():
    values = {}
    assert not keeps_promise("a a b", "<id> ... <id>", values)
    assert keeps_promise("a b a", "<id> ... <id>", values)
    assert not keeps_promise("b", "<id>", values)
