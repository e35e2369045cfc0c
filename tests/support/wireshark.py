"""Wireshark's tools, as a second opinion. A test that calls one is skipped where it is not installed."""

import shutil
import subprocess

import pytest


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def numbers(path, shown, *fields):
    """Those numeric fields, for each packet that the display filter shows."""
    lines = tool("tshark", "-nr", path, "-Y", shown, "-Tfields", *(f"-e{field}" for field in fields)).splitlines()
    return [tuple(map(int, line.split())) for line in lines]
