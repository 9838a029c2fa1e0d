import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylucas.base.errors import UsageError
from pylucas.base.notices import Notices
from pylucas.settings.ini import MAX_INI, MAX_LINES, IniFile
from pylucas.settings.run_hours import RunHours
from pylucas.settings.table import SETTINGS, Settings, describe_changes, shipped_ini
from pylucas.settings.values import MemoryLimit, memory_limit
from tests.fake_nvml import UUIDS, install_cards
from tests.files import INPUTS
from tests.support import REPOSITORY

OFTEN = {"report_iterations": 2000, "checkpoint_iterations": 5000}


@dataclass
class Messages:
    warnings: list = field(default_factory=list)
    notes: list = field(default_factory=list)


class Ini(IniFile):
    """Each read returns what it has said."""

    def __init__(self, path, overrides=None):
        warn, note = lambda text: self.said.warnings.append(text), lambda text: self.said.notes.append(text)
        super().__init__(path, overrides or {}, Notices(note, warn))

    def load(self):
        self.said = Messages()
        super().load()
        return self.said

    def reload(self):
        self.said = Messages()
        super().reload()
        return self.said


def load(folder, content, **overrides):
    path = folder / "CUDALucas.ini"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    ini = Ini(path, overrides)
    return ini, ini.load()


def save(ini, content):
    ini.path.write_text(content)
    return ini.reload()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("inline-comments", Settings(results_file=Path("results-garage.txt"), **OFTEN)),
        ("windows-notepad", Settings(results_file=Path("results-laptop.txt"), **OFTEN)),
        (
            "output-string",
            Settings(
                report_iterations=2000,
                output_h_interval=3,
                output_header='card #0; "exponent", iteration, residue, % done',
                output_string='card #0; "M%p", iter=%i, %r, %d1%% done',
            ),
        ),
    ],
)
def test_good_files_load_in_silence(tmp_path, name, expected):
    ini, messages = load(tmp_path, (INPUTS / f"ini-{name}.ini").read_bytes())
    assert (ini.settings, messages) == (expected, Messages())


def test_the_first_of_two_keys_counts_and_only_a_conflict_is_reported(tmp_path):
    ini, messages = load(tmp_path, (INPUTS / "ini-duplicate-keys.ini").read_bytes())
    assert ini.settings == Settings(**OFTEN)
    [warning] = messages.warnings
    assert "lines 1 and 6" in warning
    assert warning.endswith("Using ReportIterations=2000.")


def test_each_typo_is_named_with_the_value_used(tmp_path):
    ini, messages = load(tmp_path, (INPUTS / "ini-typos.ini").read_bytes())
    assert ini.settings == Settings(report_iterations=2000)
    assert [warning.removeprefix(f"{ini.path}, line ") for warning in messages.warnings] == [
        '2: "CheckpointIterations=5,000": it must be a whole number in plain digits, without separators or units. '
        "Using CheckpointIterations=100000.",
        '3: "ErrorIterations=0": it must be at least 1. Using ErrorIterations=100.',
        '4: "ChekpointIterations=1000": unknown key; did you mean CheckpointIterations? '
        "Using CheckpointIterations=100000.",
        '5: "DeviceNumber=": there is no value. Using DeviceNumber=0.',
        '6: "SaveAllCheckpoints 1": there is no = after SaveAllCheckpoints. Using SaveAllCheckpoints=0.',
        '7: "FFTLength=big": it must be a length such as 4096K or 4M, or 0 for automatic. Using FFTLength=0.',
    ]


def test_old_tuning_gets_one_note(tmp_path):
    ini, messages = load(tmp_path, (INPUTS / "ini-old-tuning.ini").read_bytes())
    switches = ("big_carry", "polite", "interactive", "roundoff_test", "print_device_info", "save_all_checkpoints")
    others = {"threads": (512, 64), "error_reset": 90, "polite_value": 200, "save_folder": Path("keep")}
    assert ini.settings == Settings(**OFTEN, **others, **dict.fromkeys(switches, True))
    assert messages == Messages([], ["No effect in pylucas, which tunes itself: Threads, BigCarry."])


def test_an_ini_of_2013_pauses_at_its_interval_and_gets_one_note(tmp_path):
    ini, messages = load(tmp_path, (INPUTS / "ini-2013.ini").read_bytes())
    assert ini.settings == Settings(checkpoint_iterations=5000, polite=True, polite_value=50)
    assert messages == Messages([], ["No effect in pylucas, which tunes itself: Threads, CheckRoundoffAllIterations."])
    assert load(tmp_path, "Polite=50\nPoliteValue=7")[0].settings == Settings(polite=True, polite_value=7)


def test_the_threads_flag_gets_the_note_even_without_an_ini(tmp_path):
    [note] = Ini(tmp_path / "CUDALucas.ini", {"threads": (512, 64)}).load().notes
    assert note.endswith(": Threads.")


def test_the_stock_ini_loads(tmp_path, shared):
    ini, messages = load(tmp_path, (shared / "reference" / "cudalucas" / "CUDALucas.ini").read_bytes())
    expected = Settings(print_device_info=True, interactive=True, polite_value=50, output_h_interval=19)
    assert (ini.settings, messages.warnings) == (expected, [])


def test_many_lines_of_other_text_get_one_warning_and_hide_no_real_one(tmp_path):
    text = "".join(f"[Sign in]({n})\nutm_source={n}\n\"It's {n}% free\n" for n in range(40))
    ini, messages = load(tmp_path, text + "ReportIterations=2000\nErrorLimit=99")
    assert ini.settings == Settings(report_iterations=2000)
    assert [warning.removeprefix(str(ini.path)) for warning in messages.warnings] == [
        ', line 122: "ErrorLimit=99": it must be from 1 to 47. Using ErrorLimit=40.',
        ": other lines from 1 to 120 cannot be used, and are ignored.",
    ]


SECTIONS = f"""
[CUDALucas]
ReportIterations=1
[Card 1] ; the fast one
ReportIterations=2
Polite=1
[card {UUIDS[2]}]
ReportIterations=3
[Card RTX 3090]
ErrorReset=50
Polite=0
[card #01]
ErrorLimit=30
"""


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("0", {"report_iterations": 1}),
        *((name, {"report_iterations": 2, "polite": True, "error_limit": 30}) for name in ("1", UUIDS[1][:12])),
        *((name, {"report_iterations": 3}) for name in ("2", UUIDS[2])),
    ],
)
def test_a_card_s_section_holds_for_it_alone_however_it_is_named(tmp_path, monkeypatch, device, expected):
    install_cards(monkeypatch)
    expected = Settings(device_number=device, error_reset=50, **expected)
    for ini, messages in (
        load(tmp_path, SECTIONS, device_number=device),
        load(tmp_path, f"DeviceNumber={device}{SECTIONS}"),
    ):
        assert (ini.settings, messages) == (expected, Messages())


def test_all_cards_include_those_without_a_section_when_ours_has_one(tmp_path):
    ini, _ = load(tmp_path, "DeviceNumber=1\nWorkFile=shared.txt\n[card 1]\nWorkFile=own.txt")
    assert {each.work_file.name for each in ini.settings_of_all_cards} == {"shared.txt", "own.txt"}


def test_a_card_s_section_follows_a_reload_and_keeps_its_last_good_value(tmp_path):
    ini, _ = load(tmp_path, "ErrorLimit=10\n[card 7]\nErrorLimit=20")
    assert ini.settings.error_limit == 10
    [warning] = save(ini, "ErrorLimit=10\n[card 7]\nErrorLimit=x").warnings
    assert re.search("line 3: .* Using ErrorLimit=20", warning)
    save(ini, "DeviceNumber=7\nErrorLimit=10\n[card 7]\nErrorLimit=x")
    assert ini.settings.error_limit == 20
    save(ini, "DeviceNumber=7\nErrorLimit=10")
    assert ini.settings.error_limit == 10


@pytest.mark.parametrize("header", ["gpu 1", "Device1", "card-1", "card_1", "card: 1", UUIDS[1]])
def test_other_spellings_of_a_card_s_header_do_not_mean_all_cards(tmp_path, monkeypatch, header):
    install_cards(monkeypatch)
    ini, messages = load(tmp_path, f"[{header}]\nPaused=1")
    assert ([ini.settings_for(card).paused for card in "01"], messages) == ([False, True], Messages())


@pytest.mark.parametrize("text", ["[card 0,1]\nPaused=1", "[[card 0]]\nPaused=1", "[card 0]\nDeviceNumber=1"])
def test_a_slip_in_a_card_s_section_is_named_and_reaches_no_card(tmp_path, text):
    ini, messages = load(tmp_path, f"Paused=0\n{text}")
    assert (ini.settings, len(messages.warnings)) == (Settings(), 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_editors_file_gives_the_same_settings(tmp_path, encoding, newline):
    text = "ReportIterations=2000\n# café\n[CUDALucas]\n\tcheckpointITERATIONS = 5000 ".replace("\n", newline)
    ini, messages = load(tmp_path, (text if encoding == "cp1252" else "\ufeff" + text).encode(encoding))
    assert (ini.settings, messages) == (Settings(**OFTEN), Messages())


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("ResultsFile=my results.txt", "results_file", Path("my results.txt")),
        ('ResultsFile="card #1.txt" ; mine', "results_file", Path("card #1.txt")),
        ("ResultsFile=\u201cmy results.txt\u201d", "results_file", Path("my results.txt")),
        ("ResultsFile=card#1;a//b.txt // mine", "results_file", Path("card#1;a/b.txt")),
        ("ResultsFile=Bob's %(x)s $HOME, 2.txt", "results_file", Path("Bob's %(x)s $HOME, 2.txt")),
        ("SaveFolder=~/keep/", "save_folder", Path.home() / "keep"),
        ("MetricsFile=  # later", "metrics_file", None),
        ('OutputString= "%i" #1 ', "output_string", ' "%i" #1 '),
        ('ReportIterations="2000" ; quoted', "report_iterations", 2000),
        ("ReportIterations\xa0=\xa01234\u200b", "report_iterations", 1234),
        ("ReportIterations=x\nReportIterations=7", "report_iterations", 7),
        ('Engine="""\nReportIterations=7', "report_iterations", 7),
        ("FFTLength=7.5m", "fft_length", 7680 * 1024),
        ("FFTLength=4096 K", "fft_length", 4096 * 1024),
        ("FFTLength=8192", "fft_length", 8192),
        ("DeviceNumber=01", "device_number", "1"),
        ("DeviceNumber=gpu-8F6A0c1e-55aa", "device_number", "GPU-8f6a0c1e-55aa"),
        ("Engine=CPU", "engine", "cpu"),
        ("Polite=Yes", "polite", True),
        ("CheckpointMinutes=0.05", "checkpoint_minutes", 0.05),
        ("ProofPower=0", "proof_power", 0),
        ("RunHours=22:00-07:00 # cheap", "run_hours", RunHours(((1320, 420),))),
        ("RunHours=0-6.30, 9:00 \u2013 24:00", "run_hours", RunHours(((0, 390), (540, 1440)))),
        ("RunHours=Always", "run_hours", RunHours()),
        ('PauseWhileRunning="C:\\Games\\My\xa0Game.exe", a#b, # mine', "pause_while_running", ("My Game.exe", "a#b")),
        ('OnEvent= curl -d "$A" https://a/b; echo #1 ', "on_event", 'curl -d "$A" https://a/b; echo #1'),
        ("OnEvent=None  # later", "on_event", None),
        ("Stage2Memory=1.5 GiB", "stage_2_memory", MemoryLimit(1.5, "GB")),
        ("Stage2Memory=50%", "stage_2_memory", MemoryLimit(50, "%")),
        ("OutputHInterval=-1", "output_h_interval", -1),
    ],
)
def test_values_as_people_type_them(tmp_path, line, name, value):
    assert getattr(load(tmp_path, line)[0].settings, name) == value


@pytest.mark.parametrize(
    ("line", "used"),
    [
        *((f"DeviceNumber={value}", "DeviceNumber=1") for value in ("1;0", " 1; 2;3", "1;0 # both", "1//GPU-8f6a")),
        ("RunHours=22:00-07:00;12:00-13:00", "RunHours=22:00-07:00"),
    ],
)
def test_a_list_that_a_comment_sign_cuts_short_is_named(tmp_path, line, used):
    [warning] = load(tmp_path, line)[1].warnings
    assert re.search(f"line 1: .*starts a comment.*commas. Using {used}.$", warning)


@pytest.mark.parametrize("value", ["1 ; my card", "1;my card", "1 ; 3090", "1;", "1;1"])
def test_a_comment_after_a_card_s_number_is_only_that(tmp_path, value):
    ini, messages = load(tmp_path, f"DeviceNumber={value}")
    assert (ini.settings.device_number, messages.warnings) == ("1", [])


@pytest.mark.parametrize(
    "line",
    [
        *(f"ReportIterations={value}" for value in ("5 000", "5.000", "5_000", "5k", "1e4", "-1", "0", "9" * 5000)),
        *(f"CheckpointMinutes={value}" for value in ("0", "nan", "inf", "1,5", "1h")),
        *("ProofPower=13", "Engine=opencl", "Layout=x", "DeviceNumber=-1", "Threads=many", "ErrorReset=101"),
        *("WorkFile=", "WorkFile=.", "WorkFile=a\0b", "WorkFile=" + "a" * 300, "ReportIterations: 7"),
        *("ResultsFile=./worktodo.txt", "MetricsFile=results.txt", "WorkFile=CUDALucas.ini"),
        *("LogFile=worktodo.add", "MetricsFile=results.txt.lck", "WorkFile=more.add", "SaveFolder=worktodo.txt"),
        *(
            "LogFile=c86243",
            "MetricsFile=M86243.prp",
            "ResultsFile=.pylucas-claims",
            "LogFile=prime.ini",
            "OnEvent=yes",
        ),
        *(f"RunHours={value}" for value in ("10pm-7am", "22:00", "25:00-07:00", "22:60-07:00", "7:00-7:00", "1-2 3-4")),
        *(f"Stage2Memory={value}" for value in ("6", "0GB", "101%", "1,5GB", "half")),
        *("PauseWhileRunning=a.exe;b.exe", "Paused=maybe", "OnEvent=a\0b", "LogFile=results.txt", "ProofFolder="),
        "OutputString=" + "x" * 70_000,
    ],
    ids=lambda line: line[:30],
)
def test_a_bad_value_gets_one_short_warning_and_the_default(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    ini, messages = load(tmp_path, line)
    [warning] = messages.warnings
    assert ini.settings == Settings()
    assert re.fullmatch(r', line 1: ".{1,130}": .{1,100} Using \w+=.{1,70}', warning.removeprefix(str(ini.path)))


@pytest.mark.parametrize(
    "name", ["config.txt", "results_sent-0.txt", "worktodo.add.lck", "M1009_20.tf", "M1009.taken-over"]
)
def test_the_metrics_replace_no_file_with_a_fixed_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert load(tmp_path, f"MetricsFile={name}")[0].settings.metrics_file is None


def test_only_the_line_that_gives_a_file_a_second_role_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "ResultsFile=r\nLogFile=log\nWorkFile=w.txt\n[card 1]\nMetricsFile=log.1\n[card 2]\nLogFile=w.add"
    ini, messages = load(tmp_path, text)
    assert ini.settings == Settings(results_file=Path("r"), log_file=Path("log"), work_file=Path("w.txt"))
    assert [re.search(r"line (\d)", warning)[1] for warning in messages.warnings] == ["5", "7"]
    assert save(ini, "WorkFile=results.txt\nResultsFile=r").warnings == []
    [warning] = save(ini, "WorkFile=results.txt").warnings
    assert warning.endswith("results.txt cannot be both the work file and the results file. Using ResultsFile=r.")


@pytest.mark.linux("links")
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_is_the_same_file(tmp_path, monkeypatch, link):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "worktodo.txt").touch()
    link(tmp_path / "log", tmp_path / "worktodo.txt")
    assert load(tmp_path, "LogFile=log")[0].settings.log_file is None


def test_a_work_file_on_the_command_line_may_not_be_the_results_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="cannot be both the work file and the results file"):
        load(tmp_path, shipped_ini(), work_file=Path("results.txt"))


def test_an_ini_that_stays_empty_ends_a_pause_and_says_that_the_rest_stays(tmp_path, monkeypatch):
    ini, _ = load(tmp_path, "Paused=1\nErrorLimit=30")
    monkeypatch.setattr("pylucas.settings.ini.SAVE_SECONDS", 1000)
    assert (save(ini, ""), ini.settings.paused) == (Messages(), True)
    monkeypatch.setattr("pylucas.settings.ini.SAVE_SECONDS", 0)
    assert "is empty" in ini.reload().warnings[0]
    assert (ini.settings, ini.reload()) == (Settings(error_limit=30), Messages())
    save(ini, "Paused=1\nErrorLimit=30")
    ini.path.unlink()
    assert ("Paused=1" in ini.reload().warnings[0], ini.settings.paused, ini.reload()) == (True, True, Messages())


def test_a_memory_limit_is_turned_into_bytes():
    limits = [memory_limit(text).in_bytes(8 << 30) for text in ("6GB", "512m", "25%")]
    assert limits == [6 << 30, 512 << 20, 2 << 30]


def test_a_reload_keeps_the_last_good_value_and_warns_once(tmp_path):
    ini, _ = load(tmp_path, "ReportIterations=2000\nCheckpointIterations=5000\nErrorReset=50\nPolite=1\n")
    broken = "ReportIterations=2,500\nCheckpointIteration=1\nErrorReset=60\n"
    assert [warning.split("Using ")[1] for warning in save(ini, broken).warnings] == [
        "ReportIterations=2000.",
        "CheckpointIterations=5000.",
    ]
    assert ini.settings == Settings(error_reset=60, **OFTEN)
    assert ini.reload() == save(ini, "# moved down\n" + broken) == Messages()


def test_an_empty_missing_or_unreadable_file_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("pylucas.settings.ini.SAVE_SECONDS", 1000)
    ini, _ = load(tmp_path, "ReportIterations=2000\n")
    assert save(ini, "") == save(ini, "\0\0\n") == Messages()
    assert len(save(ini, "Test=9689\n").warnings) == 1
    assert "limit of 1 MB" in save(ini, "#" * (MAX_INI + 1)).warnings[0]
    assert ini.reload() == Messages()
    ini.path.unlink()
    assert ini.reload() == Messages()
    ini.path.mkdir()
    assert "cannot be read" in ini.reload().warnings[0]
    assert ini.settings == Settings(report_iterations=2000)


def test_at_the_start_a_missing_file_is_a_warning_and_a_huge_one_an_error(tmp_path):
    ini = Ini(tmp_path / "CUDALucas.ini")
    assert "defaults are used" in ini.load().warnings[0]
    assert ini.settings == Settings(output_h_interval=15)
    with pytest.raises(UsageError, match="limit of 1 MB"):
        load(tmp_path, "#" * (MAX_INI + 1))
    with pytest.raises(UsageError, match="limit of 5000 lines"):
        load(tmp_path, "x\n" * MAX_LINES)


def test_flags_beat_the_file_also_after_a_reload(tmp_path):
    ini, _ = load(tmp_path, "ReportIterations=1\n", report_iterations=2000)
    before = ini.settings
    save(ini, "ReportIterations=2\nFFTLength=4M\nProofPower=8\nJacobiMinutes=0.5\nPolite=1")
    assert ini.settings.report_iterations == 2000
    assert describe_changes(before, ini.settings) == [
        "FFTLength 0 -> 4096K",
        "Polite 0 -> 1",
        "JacobiMinutes 60 -> 0.5",
        "ProofPower auto -> 8",
    ]


@pytest.mark.parametrize(
    ("lines", "work", "results"),
    [
        ("", "worktodo-0.txt", "results-0.txt"),
        ("WorkFile=worktodo.txt\nResultsFile=results.txt\nDeviceNumber=1", "worktodo-0.txt", "results-0.txt"),
        ("WorkFile=worktodo-2.txt", "worktodo-2.txt", "results-2.txt"),
        ("WorkFile=a.txt\nResultsFile=b.txt", "a.txt", "b.txt"),
    ],
)
def test_the_prpll_layout_has_file_names_by_worker(tmp_path, lines, work, results):
    ini, _ = load(tmp_path, f"Layout=prpll\n{lines}")
    assert (ini.settings.work_path, ini.settings.results_path) == (Path(work), Path(results))


def test_the_shipped_ini_and_the_manual_have_every_key(tmp_path):
    manual = (REPOSITORY / "docs" / "settings.md").read_text()
    for key in SETTINGS:
        assert re.search(rf"^{'' if key.has_effect else '#'}{key.name}=", shipped_ini().decode(), re.MULTILINE)
        assert f"`{key.name}`" in manual
    ini, messages = load(tmp_path, shipped_ini())
    assert (ini.settings, messages) == (Settings(polite_value=50, output_h_interval=19, interactive=True), Messages())


def test_the_shipped_ini_has_the_lines_that_install_scripts_substitute():
    assert {b"WorkFile=worktodo.txt", b"ResultsFile=results.txt", b"DeviceNumber=0"} <= set(shipped_ini().split(b"\n"))


def test_the_top_level_ini_is_the_one_in_the_package():
    assert (REPOSITORY / "CUDALucas.ini").read_bytes() == shipped_ini(), "cp src/pylucas/settings/CUDALucas.ini ."


PIECES = st.one_of(
    st.binary(max_size=6),
    st.sampled_from([f"\n{key.name}=".encode() for key in SETTINGS]),
    st.sampled_from([bytes([byte]) for byte in b"\"'#;=[]%~/.,\\ \r\0K019"] + [b"\xff\xfe", b"\xef\xbb\xbf"]),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(PIECES, max_size=30).map(b"".join), st.sampled_from(["", "utf-16"]))
def test_no_bytes_give_an_exception_or_an_unprintable_message(tmp_path_factory, data, encoding):
    data = data.decode(errors="replace").encode(encoding) if encoding else data
    ini, _ = load(tmp_path_factory.getbasetemp(), b"")
    ini.path.write_bytes(data)
    messages = ini.reload()
    "".join(messages.warnings + describe_changes(Settings(), ini.settings)).encode()
    assert ini.path.read_bytes() == data
