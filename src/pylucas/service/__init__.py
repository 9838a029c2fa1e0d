"""The daemon: the loop, the queue, reloading, signals, and what it tells users and systemd."""
