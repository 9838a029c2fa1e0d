"""Lucas-Lehmer, PRP and Cert tests, with their checks and proofs. They touch no file and print nothing."""
