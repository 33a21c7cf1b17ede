"""`python -m autodiff` is the `autodiff` command."""

import sys

from autodiff.interop.command import main

if __name__ == "__main__":
    sys.exit(main())
