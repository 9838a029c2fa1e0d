"""Fitting a result to the layout, so that AutoPrimeNet sends all real work and no trial.

The client sends a line only if it finds the name of a program that it knows there, but it uploads every proof in its
folder. So a result gets such a name and its proof goes there, or neither.
"""

import json
from dataclasses import replace

from pylucas import __version__
from pylucas.engine.lengths import K
from pylucas.primenet.layouts import PROOF_FOLDER, TRIAL_PROOF_FOLDER, Layout
from pylucas.work import results
from pylucas.work.kind import Assignment, Move, Result
from pylucas.work.kinds.table import kind_named
from pylucas.work.known_primes import is_trial


def fitted(result: Result, work: Assignment, is_listed: bool, layout: Layout, is_served: bool) -> Result:
    """`is_listed` is False for work from the command line, which is a trial too.

    In a folder that no client serves, proofs and CUDALucas's lines of text stay as people and scripts expect them.
    """
    if not result.line:
        return result
    is_for_gimps = is_listed and not is_trial(work.exponent, work.key)
    fields = results.fields_of(result.line)
    if is_served and not is_for_gimps:
        result = replace(result, moves=tuple(map(_away_from_client, result.moves)))
    if layout.has_text_results and (text := kind_named(fields["worktype"]).text_result(fields)):
        # The client crashes on a line of text whose exponent has under six digits, or its length under three.
        is_readable = fields["exponent"] >= 100_000 and fields["fft-length"] >= 100 * K
        if is_readable or not (is_served and work.key):
            has_known_name = is_readable and (is_for_gimps or not is_served)
            return replace(result, line=f"{text}, {results.PROGRAM if has_known_name else f'pylucas v{__version__}'}")
    if is_for_gimps:
        return replace(result, line=json.dumps(fields | dict([layout.result_mark]), separators=(",", ":")))
    return result


def _away_from_client(move: Move) -> Move:
    return move._replace(target=TRIAL_PROOF_FOLDER / move.target.name) if move.target.parent == PROOF_FOLDER else move
