"""Where `build.sh` left the servers and clients, and how to start them."""

import os
import shutil
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("LAB_BUILD", Path.home() / ".cache/pulsar-lab")).resolve()
OPENS = ["java.io", "java.util.zip", "java.nio", "jdk.internal.misc", "sun.net", "jdk.internal.platform"]
_JVM = (
    "java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx512m -XX:MaxDirectMemorySize=512m "
    "-Djava.net.preferIPv4Stack=true "
    + "".join(f"--add-opens java.base/{package}=ALL-UNNAMED " for package in OPENS)
    + f"-Dlog4j2.configurationFile={HERE}/log4j2.properties"
)
JAVA = f"{_JVM} -cp '{BUILD}/jars/*:{BUILD}/classes'"
AGENTS = {
    "java": f"{JAVA} Agent",
    "python": f"{BUILD}/venv/bin/python {HERE}/agents/agent.py",
    "java-3.3": f"{_JVM} -cp '{BUILD}/jars-3.3/*:{BUILD}/classes' Agent",
    "python-3.2": f"{BUILD}/venv-3.2/bin/python {HERE}/agents/agent.py",
    "go": f"{BUILD}/agent-go",
}
_PROGRAMS = ("java", "tcpdump", "nft", "conntrack", "ip", "ethtool", "curl", "haproxy")


def missing() -> list[str]:
    """What stands in the way of a recording."""
    problems = [f"{program} is not installed" for program in _PROGRAMS if not shutil.which(program)]
    if os.geteuid():
        problems.append("network namespaces need root")
    if not (BUILD / "agent-go").exists():
        problems.append(f"nothing is built in {BUILD}: run {HERE}/build.sh")
    return problems
