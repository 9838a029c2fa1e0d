"""Stand-ins for the programs of a machine that CI is not."""

import os


def stub_program(name, script, folder, monkeypatch):
    """Put a shell script of that name first on the PATH."""
    programs = folder / "stubs"
    programs.mkdir(exist_ok=True)
    (programs / name).write_text(f"#!/bin/sh\n{script}\n")
    (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
