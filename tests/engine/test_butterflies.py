"""Every radix against the definition of the transform, and the field arithmetic against Python's integers."""

import itertools
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from pylucas.device.compiler import Program
from pylucas.device.gpu import download, upload
from pylucas.engine.doubles import butterfly_gain
from pylucas.engine.fields import root_of_unity
from pylucas.engine.gpu_engine import KERNELS
from pylucas.engine.planner import DOUBLE_LAYERS, FIELD_LAYERS
from pylucas.engine.shapes import FIELD_RADICES, ODD_FIELD_STAGES

Q61, Q31 = 2**61 - 1, 2**31 - 1
REDUCED_TOP = 2**61 + 2**45
WIDE_EDGES = [0, 1, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 2**60, Q61 - 1, Q61, Q61 + 1, REDUCED_TOP]
NARROW_EDGES = [-Q31, 1 - Q31, -(2**30), -1, 0, 1, 2**15, 2**30 - 1, 2**30, Q31 - 1, Q31]
ALL_FIELD_RADICES = sorted({*FIELD_RADICES, *FIELD_LAYERS, *itertools.chain(*ODD_FIELD_STAGES)})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = shutil.copytree(KERNELS, tmp_path_factory.mktemp("probes") / "kernels")
    return Path(shutil.copy(Path(__file__).with_name("probes.cu"), folder))


def probes(gpu, source, exact):
    macros = {"EXACT": int(exact), "ALL_RADICES": ",".join(map(str, ALL_FIELD_RADICES if exact else DOUBLE_LAYERS))}
    return gpu.load(Program(source, ("butterflies", "operations")[: 1 + exact], macros))


def test_double_butterflies_are_accurate_and_have_the_gain_that_the_weights_cancel(gpu, source):
    kernel = probes(gpu, source, False)["butterflies"]
    for radix in DOUBLE_LAYERS:
        cases = 40_000 // radix
        points = np.random.default_rng(radix).normal(size=(cases, 2 * radix)).view(complex)
        buffer = upload(gpu, points)
        gpu.launch(kernel, 1, 32, np.int32(radix), np.uint32(cases), buffer)
        angles = 8 * np.arctan(np.longdouble(1)) * (np.outer(range(radix), range(radix)) % radix) / radix
        exact = points.astype(np.clongdouble) @ (np.cos(angles) - 1j * np.sin(angles))
        error = (download(gpu, buffer, complex).reshape(cases, radix) - exact) * 2.0**53
        power = np.vdot(exact, exact).real
        assert np.vdot(error, error).real / power < 2.2, radix
        assert np.vdot(exact, error).real / power == pytest.approx(butterfly_gain(radix), abs=0.02), radix


def run_on_points(gpu, kernel, points, *arguments):
    """A point is ((re, im) modulo Q61, (re, im) modulo Q31). Results must be within the bounds of a reduced one."""
    wide, narrow = (np.array([point[field] for point in points], kind) for field, kind in enumerate(("u8", "i4")))
    buffer = upload(gpu, np.frombuffer(wide.tobytes() + narrow.tobytes(), np.uint8))
    gpu.launch(kernel, 1, 32, *arguments, buffer)
    data = download(gpu, buffer, np.uint8)
    wide, narrow = data[: wide.nbytes].view("u8").reshape(-1, 2), data[wide.nbytes :].view("i4").reshape(-1, 2)
    assert wide.max() <= REDUCED_TOP
    assert narrow.min() >= -Q31
    return list(zip(map(tuple, (wide % Q61).tolist()), map(tuple, (narrow % Q31).tolist()), strict=True))


def times(a, b, q):
    return (a[0] * b[0] - a[1] * b[1]) % q, (a[0] * b[1] + a[1] * b[0]) % q


def minus(a, b, q):
    return (a[0] - b[0]) % q, (a[1] - b[1]) % q


def test_field_operations_are_right_at_the_edges_of_their_ranges(gpu, source):
    unreduced = [*WIDE_EDGES, 2**62 - 1, 2**63, 7 * 2**61 - 1, 7 * REDUCED_TOP]
    narrow = itertools.cycle(itertools.product(NARROW_EDGES, repeat=4))
    cases = [
        ((wide[:2], small[:2]), (wide[2:], small[2:]))
        for wide, small in zip(itertools.product(unreduced, unreduced, WIDE_EDGES, WIDE_EDGES), narrow, strict=False)
    ]
    points = [point for a, b in cases for point in (a, *[b] * 7)]
    results = run_on_points(gpu, probes(gpu, source, True)["operations"], points, np.uint32(len(cases)))
    for field, q in enumerate((Q61, Q31)):
        for n, (a, b) in enumerate((a[field], b[field]) for a, b in cases):
            expected = [
                times(a, b, q),
                times(b, (b[0], -b[1]), q),
                times(a, (b[0], 0), q),
                times(a, a, q),
                minus(times(a, a, q), b, q),
                minus(times(b, b, q), a, q),
                times((b[0] + 1, b[1]), (pow(4, -1, q), 0), q),
                (a[0] % q, -a[1] % q),
            ]
            assert [result[field] for result in results[8 * n : 8 * n + 8]] == expected


@pytest.mark.parametrize("radix", ALL_FIELD_RADICES)
def test_field_butterflies_match_the_definition_and_never_overflow(gpu, source, radix):
    chance, cases = random.Random(radix), 2000 // radix
    extremes = [[0, REDUCED_TOP], [REDUCED_TOP], WIDE_EDGES, [chance.getrandbits(61) for _ in range(99)]]
    points = [
        (chance.choices(extremes[case % 4], k=2), chance.choices(NARROW_EDGES, k=2))
        for case in range(cases)
        for _ in range(radix)
    ]
    results = run_on_points(gpu, probes(gpu, source, True)["butterflies"], points, np.int32(radix), np.uint32(cases))
    for field, (bits, q) in enumerate(((61, Q61), (31, Q31))):
        root = root_of_unity(bits, radix)
        powers = list(itertools.accumulate([root] * radix, lambda a, b, q=q: times(a, b, q), initial=(1, 0)))
        assert powers.index((1, 0), 1) == radix
        for first, k in itertools.product(range(0, len(points), radix), range(radix)):
            terms = [times(points[first + j][field], powers[j * k % radix], q) for j in range(radix)]
            assert results[first + k][field] == tuple(sum(parts) % q for parts in zip(*terms, strict=True))
