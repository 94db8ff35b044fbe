import pytest
from harness import Daemon

pytest.importorskip("schemathesis")

CHECKS = ",".join(
    ["not_a_server_error"]
    + [f"{part}_conformance" for part in ("status_code", "content_type", "response_schema")]
)


def test_schemathesis_finds_no_500_and_no_reply_outside_the_description(tmp_path):
    with Daemon("--memory-limit", "64M", "--state-dir", tmp_path / "state") as daemon:
        command = f"""schemathesis run {daemon.url}/openapi.json --url {daemon.url}
            --checks {CHECKS} --phases examples,fuzzing --max-examples 10 --seed 1 --no-color
            --suppress-health-check all"""
        assert "passed" in daemon.run(*command.split(), cwd=tmp_path)
