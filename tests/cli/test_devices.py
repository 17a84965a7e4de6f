"""The host and several devices, in one process and under torchrun."""

import socket

import pytest


def test_two_devices_in_one_process(san):
    outcome = san("asan", "--devices", "2", "python", "two_devices.py")
    assert (outcome.status, outcome.kinds) == (1, ["host-pointer"]), outcome.err
    assert "is on cuda:1, and the launch is on cuda:0" in outcome.err and outcome.report["findings"][0]["count"] == 1


def test_a_script_is_for_the_cpu_until_it_uses_the_device(san):
    outcome = san("asan", "python", "host_first.py")
    found = [(one["kind"], one["sites"][0]["stack"][0]["line"], one["count"]) for one in outcome.report["findings"]]
    assert sorted(found) == [("host-pointer", 18, 1)] and "(cpu tensor?)" in outcome.err, outcome.err


def test_a_job_of_two_ranks(san):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["python", "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command = [*torchrun, "--master-port", str(port), "ranks.py"]
    outcome = san("tsan", "--devices", "2", *command, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "Traceback" not in outcome.err and set(outcome.kinds) == {"out-of-bounds"}, outcome.err
    assert all(finding["ranks"] == [1] for finding in outcome.report["findings"]) and "= on rank 1\n" in outcome.err


@pytest.mark.parametrize(("option", "value"), [("--devices", "0"), ("--fit", "sm_12"), ("--fit", "sm_86,")])
def test_bad_values_are_refused(san, option, value):
    outcome = san("asan", option, value, "true", report=False)
    assert outcome.status == 2 and option in outcome.err
