"""Hosts in network namespaces on a dedicated bridge. The test process is at `BRIDGE_ADDRESS`."""

import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from tests.services import run_daemon
from tests.support import require_program, skip_or_fail

BRIDGE_NAME, BRIDGE_ADDRESS = "talkover0", "10.77.0.1"


def run_shell(command):
    subprocess.run(
        command, shell=True, check=True, env=os.environ | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    )


class Host:
    def __init__(self, pid, host_number, script_directory):
        self.address, self._script_directory = f"10.77.0.{host_number}", script_directory
        self.command_prefix = ["nsenter", f"--target={pid}", "--net"]
        while Path(f"/proc/{pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
            time.sleep(0.01)
        run_shell(
            f"ip link add talk{pid} up master {BRIDGE_NAME} type veth peer name eth0 netns {pid}"
        )
        for arguments in (
            "link set lo up",
            "link set eth0 addrgenmode none",  # Chromium drops its requests when an address appears
            f"addr add {self.address}/24 dev eth0",
            "link set eth0 up",
            "route add default dev eth0",
        ):
            self.run_command(f"ip {arguments}")

    def run_command(self, command):
        run_shell(f"{' '.join(self.command_prefix)} {command}")

    def drop_packets(self, match):
        """Drop the outgoing packets that satisfy the nftables expression `match`."""
        require_program("nft")
        chain = "chain out { type filter hook output priority 0; %s drop; }" % match  # noqa: UP031
        self.run_command(f"nft 'table inet firewall {{ {chain}; }}'")

    def create_launcher(self, program):
        """Return the path of a script that runs `program` in this host's network namespace."""
        script = self._script_directory / f"on-{self.address}"
        script.write_text(f'#!/bin/sh\nexec {" ".join(self.command_prefix)} {program} "$@"\n')
        script.chmod(0o700)
        return script


class Network(ExitStack):
    def __init__(self, script_directory):
        super().__init__()
        require_program("ip")
        if subprocess.run(
            [require_program("unshare"), "--net", "true"], capture_output=True
        ).returncode:
            skip_or_fail("network namespaces need root")
        self._script_directory, self._host_numbers = script_directory, iter(range(2, 250))
        run_shell(f"ip link add {BRIDGE_NAME} up type bridge")
        run_shell(f"ip addr add {BRIDGE_ADDRESS}/24 dev {BRIDGE_NAME}")
        self.callback(run_shell, f"ip link delete {BRIDGE_NAME}")

    def add_host(self):
        namespace_process = self.enter_context(run_daemon("unshare", "--net", "sleep", "600"))
        return Host(namespace_process.pid, next(self._host_numbers), self._script_directory)
