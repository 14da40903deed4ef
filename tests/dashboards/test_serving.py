"""What the server refuses to start with, and how work is cancelled."""

import socket

import pytest

import workbench as wb
from workbench import dashboards
from workbench.core.parallel import map_threads
from workbench.dashboards.frame import require_trusted
from workbench.dashboards.work import Cancelled, Job


@pytest.fixture
def unserved(monkeypatch):
    monkeypatch.setattr("panel.serve", lambda *_, **__: pytest.fail("The server was started"))


def test_the_network_needs_a_login(tmp_path, unserved):
    with pytest.raises(wb.WorkbenchError, match="--users"):
        dashboards.serve(dashboards.DataFolder(tmp_path), address="0.0.0.0")


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("a.json", None, "Cannot read"),
        ("a.json", '{"a": ""}', "each user a password"),
        ("data/a.json", '{"a": "b"}', "Move it out"),
    ],
)
def test_a_doubtful_file_of_users_is_refused(data, unserved, name, text, fault):
    if text:
        (data.parent / name).write_text(text)
    with pytest.raises(wb.WorkbenchError, match=fault):
        dashboards.serve(dashboards.DataFolder(data), users=data.parent / name)


def test_a_taken_port_ends_with_one_message(run_command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_command("serve", "--no-browser", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Cannot listen on 127.0.0.1")


def test_a_cancelled_job_stops_at_its_next_report():
    job, done = Job("Counting"), []

    def step(n):
        done.append(n)
        if n == 3:
            job.cancelled.set()

    with wb.threads(1):
        assert isinstance(job.run(lambda: map_threads(step, range(100), "Steps")), Cancelled)
    assert (done, job.progress) == ([0, 1, 2, 3], ("Steps", 3, 100))


def test_a_page_refuses_another_machine_without_a_login():
    for visitor, user in (("127.0.0.1", None), ("::1", None), (None, None), ("192.0.2.7", "physicist")):
        require_trusted(visitor, user)
    with pytest.raises(wb.WorkbenchError, match="has not logged in"):
        require_trusted("192.0.2.7", None)
