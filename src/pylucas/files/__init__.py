"""Everything that pylucas reads from a disk or writes to one."""
