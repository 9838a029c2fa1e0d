import sys

from pylucas.cli import main

if __name__ == "__main__":
    sys.exit(main())
