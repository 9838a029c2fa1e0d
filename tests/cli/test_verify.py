import tracemalloc

import pytest

from pylucas.base.errors import RunError
from pylucas.cli import verify
from pylucas.engine.cpu import CpuEngine
from pylucas.residues.states import Proof
from pylucas.saves.proof_file import write_proof
from tests.exact_engine import to_bytes
from tests.primality.fakes import prp_value
from tests.primality.plain_proof import plain_middles
from tests.support import soak_count

P, SIZE = 2207, 276
HEADER = b"PRP PROOF\nVERSION=2\nHASHSIZE=64\nPOWER=3\nNUMBER=M2207\n"
BODY = to_bytes(prp_value(P, P), P) + b"".join(plain_middles(P, 3))


def run(path, content=None):
    if content is not None:
        path.write_bytes(content)
    verify.run([str(path), "--engine", "cpu"])


@pytest.mark.parametrize(
    ("exponent", "factors", "verdict"),
    [
        (2207, (), "M2207 is composite"),
        (2203, (), "M2203 is a probable prime"),
        (3359, (6719,), "the cofactor of M3359 is a probable prime"),
        (1009, (3454817, 198582684439), "the cofactor of M1009 is composite"),
    ],
)
def test_a_valid_proof_gives_its_verdict(tmp_path, capsys, exponent, factors, verdict):
    final = to_bytes(prp_value(exponent, exponent), exponent)
    write_proof(tmp_path / "proof", Proof(exponent, final, plain_middles(exponent, 4), factors))
    assert "/".join(map(str, (exponent, *factors))).encode() + b"\n" in (tmp_path / "proof").read_bytes()
    run(tmp_path / "proof")
    assert verdict in capsys.readouterr().out


@pytest.mark.soak
@pytest.mark.skipif(soak_count(True, False), reason="takes minutes on a CPU")
def test_prplls_proof_is_accepted(shared, capsys):
    verify.run([str(shared / "reference/prpll/859433-3.proof")])
    assert "M859433 is a probable prime" in capsys.readouterr().out


@pytest.mark.parametrize("residue", range(4))
def test_one_changed_bit_in_any_residue_is_refused(tmp_path, residue):
    body = bytearray(BODY)
    body[residue * SIZE + 100] ^= 4
    with pytest.raises(RunError, match="not a valid proof"):
        run(tmp_path / "proof", HEADER + body)


REFUSALS = [
    ("does not begin", b""),
    ("does not begin", bytes(5000)),
    ("does not begin", HEADER.replace(b"\n", b"\r\n") + BODY),
    ("no proper POWER=", HEADER[:35]),
    ("is cut short", HEADER + BODY[:-1]),
    ("is too long", HEADER + BODY + b"\n"),
    ("residue of zero", HEADER + bytes(len(BODY))),
    (r"2\^2207 - 1 or more", HEADER + to_bytes(2**P - 1, P) * 4),
    ("VERSION=1", HEADER.replace(b"=2", b"=1") + BODY),
    ("HASHSIZE=32", HEADER.replace(b"=64", b"=32") + BODY),
    ("POWER=8x2.*several parts", HEADER.replace(b"=3", b"=8x2") + BODY),
    ("POWER=0", HEADER.replace(b"=3", b"=0") + BODY[:SIZE]),
    ("POWER=999", HEADER.replace(b"=3", b"=" + b"9" * 5000) + BODY),
    ("POWER=12.*too high", HEADER.replace(b"=3", b"=12") + BODY),
    ("BASE=", HEADER.replace(b"NUMBER", b"BASE=5\nNUMBER") + BODY),
    ("BASE=", HEADER + b"BASE=5\n" + BODY),
    ("not a Mersenne number", HEADER.replace(b"M2207", b"F12") + BODY),
    ("must be a prime", HEADER.replace(b"2207", b"2205") + BODY),
    ("must be a prime", HEADER.replace(b"2207", b"9" * 5000) + BODY),
    ("is cut short", HEADER.replace(b"2207", b"2147483647") + BODY),
    ("not a proper divisor", HEADER.replace(b"2207", b"2207/7") + BODY),
    ("not a proper divisor", HEADER.replace(b"2207", b"2207/0") + BODY),
    ("not a proper divisor", HEADER.replace(b"2207", b"2207/%d" % (2**P - 1)) + BODY),
]


@pytest.mark.parametrize(("reason", "content"), REFUSALS, ids=[reason for reason, _ in REFUSALS])
def test_a_malformed_proof_is_refused_with_its_reason_and_little_memory(tmp_path, reason, content):
    tracemalloc.start()
    try:
        with pytest.raises(RunError, match=reason):
            run(tmp_path / "proof", content)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_file_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(RunError, match="Cannot read"):
        run(tmp_path / name)


def test_our_own_round_off_is_not_held_against_a_proof(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(verify, "open_engine", lambda request, _: CpuEngine(P, 128 if request.longer_than else 80))
    run(tmp_path / "proof", HEADER + BODY)
    assert "is a valid proof" in capsys.readouterr().out
