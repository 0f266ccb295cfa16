"""A two-node Slurm cluster of a test's own. Start it only inside private namespaces."""

import os
import subprocess
import time
from pathlib import Path

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "srun", "scancel")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/%n.pid
SlurmdLogFile={home}/%n.log
NodeName=a NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2
NodeName=b NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2
PartitionName=all Nodes=a,b Default=YES State=UP
"""


def start(home: Path):
    for folder in ("state", "spool-a", "spool-b"):
        (home / folder).mkdir(parents=True)
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
    (home / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    # Slurm's name lookups return nothing on a host whose only address is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    subprocess.run(["mount", "--bind", home / "hosts", "/etc/hosts"], check=True)
    for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "a"], ["slurmd", "-D", "-N", "b"]):
        subprocess.Popen(daemon, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for(lambda: ask("sinfo", "-h", "-t", "idle", "-o", "%D") == "2")


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "Slurm did not get there"
        time.sleep(0.1)
