"""Three hosts in network namespaces, one cut off in mid-training and brought back. Run as root."""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import Machine, timed, until, warm_stack

HOSTS = {"head": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3"}


def namespace(host):
    return f"clfq-{os.getpid()}-{host}"


def ip(host, command):
    subprocess.run(["ip", "-n", namespace(host), *command.split()], check=True)


def inside(host):
    rename = ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "-"]
    return ["ip", "netns", "exec", namespace(host), *rename]


def wire(stack):
    """The hosts share a bridge in the head's namespace, and have no route anywhere else."""
    for host in HOSTS:
        subprocess.run(["ip", "netns", "add", namespace(host)], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
        ip(host, "link set lo up")
    ip("head", "link add eth0 type bridge")
    for host, address in HOSTS.items():
        if host != "head":
            ip("head", f"link add to-{host} type veth peer name eth0 netns {namespace(host)}")
            ip("head", f"link set to-{host} master eth0 up")
        ip(host, f"address add {address}/24 dev eth0")
        ip(host, "link set eth0 up")


def main():
    with ExitStack() as stack:
        wire(stack)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = ["--listen", HOSTS["head"], "--workers", 0]
        head = stack.enter_context(warm_stack(*options, prefix=inside("head")))
        url = head.json("env")["CLFQ_URL"]
        for host in ("a", "b"):
            worker = Machine(scratch / host, inside(host), CLFQ_URL=url).start("worker")
            stack.callback(worker.wait)
            stack.callback(worker.terminate)
        until(lambda: len(head.json("workers")) == 2)

        def status():
            return head.json("status", job)

        job = head.run("submit", "train", "sample:digits", "--epochs", 350, "--detach").strip()
        until(lambda: status()["step"] == "train" and status()["progress"]["unit"] == "epoch")
        time.sleep(25)  # past the first checkpoint
        cut = status()["worker"].partition(":")[0]
        ip("head", f"link set to-{cut} nomaster")
        seconds, _ = timed(until, lambda: status()["attempts"] == 2)
        print(f"{cut} was cut off; {seconds:.0f} s later the job ran on {status()['worker']}")

        ip("head", f"link set to-{cut} master eth0")
        seconds, _ = timed(until, lambda: len(head.json("workers")) == 2)
        print(f"{cut} was brought back, and rejoined after {seconds:.0f} s")
        after = head.json("submit", "preprocess", "sample:digits")
        done = head.json("wait", job)
        print(
            *(line for line in head.run("logs", job).splitlines() if "loss" not in line), sep="\n"
        )
        print(f"{done['state']}; the next job ran on {after['worker']}")


if __name__ == "__main__":
    main()
