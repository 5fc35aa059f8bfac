import sys

from dtensor_fixes.cli import main

if __name__ == "__main__":
    sys.exit(main())
