"""Arithmetic modulo 2^p - 1, behind the protocol in `protocol.py`."""
