"""A stand-in for AutoPrimeNet and PrimeNet together, with the options, files and log lines that pylucas relies on.

It keeps the server's side in server.json in its folder. tests/deployment/test_autoprimenet.py shows that the real
client behaves like this.
"""

import argparse
import configparser
import json
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MODES = {"prpll": "-0", "prmers": "", "cudalucas": "", "mfaktc": ""}
KEPT = {"username": "username", "workpref": "WorkPreference", "cpu_model": "CpuBrand", "days_work": "DaysOfWork"}
COMMANDS = ("no-more-work", "resume-work", "unreserve-all", "report-results", "upload-proofs")
READABLE = re.compile(r'(\w+)=(?:([0-9A-F]{32}|N/A),)?(?:1,2,)?(\d+)[-\d,."]*')


def lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def append(path, line):
    with Path(path).open("a") as file:
        file.write(line + "\n")


def log(text, level="INFO"):
    append("autoprimenet.log", line := f"[MainThread {time.strftime('%Y-%m-%d %H:%M:%S')},000]  {level}: {text}")
    print(line, flush=True)


def tell_server(*words):
    append("requests.txt", " ".join(map(str, words)))


def server():
    with suppress(OSError, ValueError):
        return json.loads(Path("server.json").read_text())
    return {}


def send_results(suffix, results_file):
    sent = Path(f"results_sent{suffix}.txt")
    for line in lines(results_file):
        if re.search('"(prpll|prmers|Prime95|mfaktc)"', line) and line not in lines(sent) and not server().get("down"):
            result = json.loads(line)
            verdict = f"completed P-1, B1={result['b1']}," if "b1" in result else "is not prime."
            key = f", AID: {result['aid']}" if "aid" in result else ""
            log(f"Sending result to server: UID: me/pc, M{result['exponent']} {verdict} -{key}")
            if server().get("rejects"):
                log("PrimeNet error 43: Invalid assignment key", "ERROR")
                log("No such key", "ERROR")
            else:
                log("PrimeNet success code with additional info: CPU credit is 1.5 GHz-days.")
            tell_server("result", result["exponent"])
            append(sent, line)


def upload_proofs():
    for proof in [] if server().get("down") else list(Path("proof").glob("*.proof")):
        tell_server("proof", proof.name)
        proof.unlink()


def get_work(work_file):
    """Like the real client, it counts a line of unknown speed as seven days."""
    given = [line for line in lines(Path("requests.txt")) if line.startswith("work ")]
    for line in server().get("work", [])[len(given) :]:
        if 7 * sum(map(bool, map(READABLE.fullmatch, lines(work_file)))) <= float(settings.get("DaysOfWork", 3)):
            append(work_file, line)
            tell_server("work", line)


def give_back(work_file, exponent):
    kept = []
    for line in lines(work_file):
        if (work := READABLE.fullmatch(line)) and exponent in (None, work[3]):
            tell_server("unreserve", work[3])
        else:
            kept.append(line + "\n")
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:  # which only its owner may read
        file.writelines(kept)
    Path(file.name).replace(work_file)


def save():
    with Path("prime.ini").open("w") as file:
        config.write(file)


parser = argparse.ArgumentParser()
for name in ("workdir", "timeout", "unreserve", *KEPT):
    parser.add_argument(f"--{name.replace('_', '-')}")
for name in (*MODES, *COMMANDS):
    parser.add_argument(f"--{name}", action="store_true")
parser.add_argument("-n", "--num-cache", help="How many lines to keep. Deprecated in favour of days.")
options = parser.parse_args()
os.chdir(options.workdir or ".")
config = configparser.ConfigParser()
config.optionxform = str
config.read_dict({"PrimeNet": {}, "Internals": {}})
config.read("prime.ini")
settings = config["PrimeNet"]
settings.update({KEPT.get(name, name): str(value) for name in (*KEPT, *MODES) if (value := getattr(options, name))})
if len(modes := [mode for mode in MODES if mode in settings]) != 1 or server().get("crashes"):
    sys.exit("The stand-in has crashed")
suffix = MODES[modes[0]]
work_file = Path(f"worktodo{suffix}.txt")
results_file = Path("results.json.txt" if "mfaktc" in modes else f"results{suffix}.txt")
while Path(f"{work_file}.lck").exists():
    time.sleep(0.02)
if options.no_more_work or options.resume_work:
    settings["QuitGIMPS"] = str(int(options.no_more_work))
    save()
elif options.unreserve or options.unreserve_all or options.report_results or options.upload_proofs:
    send_results(suffix, results_file)
    if options.upload_proofs:
        upload_proofs()
    elif not options.report_results and not server().get("down"):
        give_back(work_file, options.unreserve)
else:
    is_new = "ComputerGUID" not in settings
    if options.username and server().get("down"):
        log("Error while registering", "CRITICAL")
        sys.exit(1)
    if options.username:
        settings["ComputerGUID"] = "0" * 32
        tell_server("register", config["Internals"].get("program"), settings["WorkPreference"])
    config["Internals"]["LastEndDatesSent"] = str(int(time.time()))
    save()
    if not is_new and settings.get("QuitGIMPS") != "1":
        get_work(work_file)
    if options.timeout != "0":
        tell_server("running", os.getpid())
    with suppress(KeyboardInterrupt):
        while not is_new:
            send_results(suffix, results_file)
            upload_proofs()
            if options.timeout == "0":
                break
            time.sleep(0.1)
