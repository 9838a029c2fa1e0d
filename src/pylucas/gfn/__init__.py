"""The sieve for factors of Generalized Fermat numbers b^(2^n) + 1."""
