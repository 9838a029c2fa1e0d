import os
import pwd
import sys
from pathlib import Path

import pytest

from pylucas.base.errors import RunError, UsageError
from pylucas.cli import main
from pylucas.cli.systemd import accounts, install, installed, units
from tests.deployment.analyze import complaints, needs_systemd_analyze
from tests.deployment.stubs import stub_program

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes the owners of files")


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Keeps every install inside the test's folder, and away from the real systemd and accounts."""
    monkeypatch.setenv("HOME", str(tmp_path / "my 100% home"))
    for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "SUDO_USER"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(installed, "SYSTEM_UNITS", tmp_path / "etc")
    monkeypatch.setattr(install, "SYSTEM_FOLDER", tmp_path / "state")
    stub_program("systemctl", f'echo "$*" >> "{tmp_path}/systemctl.log"', tmp_path, monkeypatch)
    stub_program("unshare", "true", tmp_path, monkeypatch)
    stub_program("useradd", "echo no room >&2; false", tmp_path, monkeypatch)


def user_unit(name="pylucas.service"):
    return Path.home() / ".config/systemd/user" / name


def test_a_user_install_writes_units_and_folder_and_names_them(tmp_path, capsys):
    assert main(["service", "install", "--user"]) == 0
    said = capsys.readouterr().out
    folder = Path.home() / ".local/state/pylucas"
    for path in (*map(user_unit, units.NAMES), folder / "CUDALucas.ini", folder / "worktodo.txt"):
        assert path.is_file()
        assert str(path) in said
    lines = user_unit("pylucas@.service").read_text().splitlines()
    assert f"WorkingDirectory={tmp_path}/my 100%% home/.local/state/pylucas" in lines
    assert f'ExecStart="{sys.executable}" -P -m pylucas -d %i' in lines
    assert "WantedBy=default.target" in lines
    assert not any(line.startswith("User=") for line in lines)


def test_an_install_restarts_the_client_s_unit_which_a_restart_of_pylucas_leaves_running(tmp_path):
    install.run(["install", "--user"])
    calls = (tmp_path / "systemctl.log").read_text().splitlines()
    assert calls == ["--user daemon-reload", "--user try-restart pylucas-client.service"]


@needs_systemd_analyze
@pytest.mark.parametrize("name", units.NAMES)
def test_written_units_are_valid_and_hardened_with_awkward_paths(name, tmp_path, monkeypatch):
    python = tmp_path / "a %h b" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    folder = tmp_path / 'Bob\'s "50%" $HOME \\ a:b é'
    for text in (units.system_unit(name, folder, "daemon"), units.user_unit(name, folder, namespaces=True)):
        (tmp_path / name).write_text(text)
        assert complaints(tmp_path / name) == []


def test_installing_again_keeps_settings_work_and_an_edited_unit(tmp_path):
    arguments = ["install", "--user", "--folder", str(tmp_path / "mine")]
    install.run(arguments)
    written = user_unit().read_text()
    edited = (tmp_path / "mine/CUDALucas.ini", tmp_path / "mine/worktodo.txt", user_unit())
    for path in edited:
        path.write_text("# mine\n")
    install.run(arguments)
    (backup,) = user_unit().parent.glob("*~")
    assert [path.read_text() for path in (*edited[:2], backup)] == ["# mine\n"] * 3
    assert user_unit().read_text() == written


@pytest.mark.parametrize("flags", [["--user"], pytest.param(["--account", "nobody"], marks=needs_root)])
def test_commands_find_the_service_until_it_is_uninstalled_which_keeps_all_that_was_typed(flags, tmp_path, monkeypatch):
    install.run(["install", *flags, "--folder", str(folder := tmp_path / "50% mine")])
    place = user_unit().parent if flags == ["--user"] else tmp_path / "etc"
    (clone := tmp_path / "clone/src/pylucas").mkdir(parents=True)
    (tmp_path / "clone/worktodo.txt").touch()
    for outside, line in ((clone, "Test=1009"), (tmp_path / "clone", "Test=1013")):
        monkeypatch.chdir(outside)
        assert main(["add", line]) == 0
    (place / "default.target.wants").mkdir()
    for name in ("pylucas@1.service", "other.service"):
        (place / "default.target.wants" / name).symlink_to(place / "pylucas@.service")
    (place / "pylucas@.service").write_text("# mine\n")
    assert main(["service", "uninstall"]) == 0
    assert "stop pylucas.service pylucas@*.service pylucas-client.service" in (tmp_path / "systemctl.log").read_text()
    assert [path.name for path in place.rglob("*.service")] == ["other.service"]
    assert [path.read_text() for path in place.glob("*~")] == ["# mine\n"]
    monkeypatch.chdir(clone)
    assert (main(["service", "uninstall"]), main(["add", "Test=1019"])) == (0, 2)
    assert (folder / "worktodo.txt").read_text() == "Test=1009\nTest=1013\n"


def test_an_ini_that_others_could_write_or_replace_is_closed_to_them(tmp_path, capsys):
    arguments = ["install", "--user", "--folder", str(folder := tmp_path / "mine")]
    install.run(arguments)
    folder.chmod(0o777)
    (folder / "CUDALucas.ini").chmod(0o666)
    capsys.readouterr()
    install.run(arguments)
    assert [path.stat().st_mode & 0o7777 for path in (folder, folder / "CUDALucas.ini")] == [0o1777, 0o644]
    said = capsys.readouterr().out
    assert "Only its owner and root may now change" in said and f"another account can change {folder}" not in said


def test_a_linked_ini_or_a_folder_above_that_is_open_to_others_is_named_and_left_alone(tmp_path, capsys):
    (folder := tmp_path / "open" / "mine").mkdir(parents=True)
    (target := tmp_path / "common.ini").touch()
    (folder / "CUDALucas.ini").symlink_to(target)
    for path in (target, folder.parent):
        path.chmod(0o777)
    install.run(["install", "--user", "--folder", str(folder)])
    said = capsys.readouterr().out
    for path in (target, folder.parent):
        assert f"another account can change {path}," in said
        assert path.stat().st_mode & 0o7777 == 0o777


def test_without_user_namespaces_the_units_need_none(tmp_path, monkeypatch, capsys):
    stub_program("unshare", "false", tmp_path, monkeypatch)
    install.run(["install", "--user"])
    text = user_unit().read_text()
    assert "\nNoNewPrivileges=yes" in text
    assert not any(key in text for key in ("\nPrivate", "\nProtect", "\nBind", "\nCapability"))
    assert "leave out the file-system sandbox" in capsys.readouterr().out


def test_a_python_in_a_home_folder_is_mounted_into_the_sandbox(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_HIDDEN", (str(tmp_path),))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert f'\nBindReadOnlyPaths="{tmp_path}"\n' in units.system_unit("pylucas.service", Path("/srv/x"), "nobody")


@pytest.mark.parametrize("name", units.NAMES)
def test_a_closed_home_folder_does_not_stand_between_a_unit_and_its_python(name):
    assert "\nProtectHome=tmpfs\n" in units.system_unit(name, Path("/srv/x"), "nobody")


def test_only_the_client_s_unit_sees_its_account_s_home_and_a_work_folder_there_stays_writable(monkeypatch):
    home = Path(pwd.getpwnam("root").pw_dir)
    monkeypatch.setattr(units, "_HIDDEN", (str(home),))
    line = f'\nBindReadOnlyPaths="{home}"\n'
    assert [name for name in units.NAMES if line in units.system_unit(name, Path("/srv/x"), "root")] == [units.CLIENT]
    assert line not in units.system_unit(units.CLIENT, home, "root")


@pytest.mark.parametrize("name", ["two\nExecStart=lines", "blank ", "slash\\"])
def test_a_path_that_no_unit_can_hold_is_refused_before_anything_is_written(name, tmp_path):
    with pytest.raises(UsageError, match=r"cannot name|control characters"):
        install.run(["install", "--user", "--folder", str(tmp_path / name)])
    assert not (tmp_path / name).exists()
    assert not user_unit().exists()


def test_an_unwritable_unit_folder_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    with pytest.raises(RunError, match=r"Not a directory.*file/systemd"):
        install.run(["install", "--user"])


def test_a_system_install_without_root_points_to_both_cures(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(UsageError, match=r"sudo.*--user"):
        install.run(["install"])


@needs_root
def test_under_sudo_the_caller_runs_the_service_and_owns_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "nobody")
    install.run(["install"])
    assert "\nUser=nobody\n" in (tmp_path / "etc/pylucas.service").read_text()
    assert {path.owner() for path in (tmp_path / "state", *(tmp_path / "state").iterdir())} == {"nobody"}

    monkeypatch.setenv("SUDO_USER", "daemon")
    install.run(["install"])
    assert "\nUser=nobody\n" in (tmp_path / "etc/pylucas.service").read_text()


@needs_root
def test_the_services_own_account_shares_its_work_with_its_group_but_not_its_ini(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(accounts, "SERVICE_ACCOUNT", "nobody")
    install.run(["install"])
    for path in (tmp_path / "state", *(tmp_path / "state").iterdir()):
        assert path.stat().st_gid == pwd.getpwnam("nobody").pw_gid
        assert path.stat().st_mode & 0o7777 == {"state": 0o3775, "worktodo.txt": 0o664}.get(path.name, 0o644)
    assert "usermod -aG nobody" in capsys.readouterr().out


@needs_root
def test_a_folder_of_roots_with_other_files_is_not_given_away(tmp_path):
    with pytest.raises(UsageError, match="holds other files"):
        install.run(["install", "--account", "nobody", "--folder", str(tmp_path)])
    assert tmp_path.owner() == "root"


@needs_root
def test_an_account_that_is_missing_or_cannot_be_made_is_named(monkeypatch):
    with pytest.raises(UsageError, match="no account named 'no-such-account'"):
        install.run(["install", "--account", "no-such-account"])
    monkeypatch.setattr(accounts, "SERVICE_ACCOUNT", "no-such-account")
    with pytest.raises(RunError, match="no room"):
        install.run(["install"])
