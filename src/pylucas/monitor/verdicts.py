"""What a result of any kind means, in words. The arguments are the fields that `results.fields_of` gives."""

from collections.abc import Mapping
from typing import Any, Literal

from pylucas.work.known_primes import KNOWN_PRIMES

Sort = Literal["new", "known", "cofactor"]


def sort_of_prime(fields: Mapping[str, Any]) -> Sort | None:
    if fields.get("status") != "P":
        return None
    if fields.get("known-factors"):
        return "cofactor"
    return "known" if fields.get("exponent") in KNOWN_PRIMES else "new"


def describe(fields: Mapping[str, Any]) -> str:
    """A sentence without its full stop."""
    number, worktype = f"M{fields.get('exponent')}", fields.get("worktype")
    match sort_of_prime(fields), fields.get("status"):
        case "new" | "known" as sort, _:
            from pylucas.work.kinds.table import kind_named  # the kinds of work are slow to import

            prime = "prime" if kind_named(worktype).proves_primality else "a probable prime"
            return f"{number} is {prime}, and is {'NOT ' if sort == 'new' else ''}a known Mersenne prime"
        case "cofactor", _:
            return f"The cofactor of {number} is a probable prime"
        case _, "F" if isinstance(factors := fields.get("factors"), list):
            return f"{number} has the factor{'s' * (len(factors) > 1)} {', '.join(map(str, factors))}"
        case _, "NF":
            levels = f" from 2^{fields.get('bitlo')} to 2^{fields['bithi']}" if "bithi" in fields else ""
            return f"{worktype} found no factor of {number}{levels}"
        case _, "C" if "sha3-hash" not in fields:
            return f"{f'The cofactor of {number}' if fields.get('known-factors') else number} is not prime ({worktype})"
    return f"The {worktype} work on {number} is done"
